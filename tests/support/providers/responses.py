"""OpenAI's Responses API."""

import json

from .rules import Calls, check_strict, check_tools, digest, need, only
from .script import Call, Think, pieces

STREAM_ERROR = {"type": "error", "code": "server_error", "message": "Overloaded"}


def error_body(code, message):
    return {"error": {"type": code, "code": code, "message": message}}


def check(body):
    known = "model stream store input instructions tools text reasoning max_output_tokens prompt_cache_key"
    only(body, f"{known} include")
    need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is too low")
    check_tools(body.get("tools", []), "parameters")
    if format := body.get("text", {}).get("format"):
        check_strict(format["schema"], all_required=True)
    items, calls, reasoning = body["input"], Calls(), set()
    need(items, "input must not be empty")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            summary = [{"type": part["type"], "text": part["text"]} for part in item["summary"]]
            sealed = digest(body["model"], item["id"], summary)
            need(item["encrypted_content"] == sealed, "The encrypted content could not be verified")
            follows = following.get("id", "").endswith(item["id"])
            need(follows, "Item of type 'reasoning' was provided without its required following item")
            reasoning.add(item["id"])
        elif kind == "function_call":
            only(item, "type id call_id name arguments status")
            calls.ask(item["call_id"], item["name"], json.loads(item["arguments"]))
        elif kind == "function_call_output":
            calls.answer(item["call_id"])
        else:
            _check_message(item, calls)
        _, _, tied = item.get("id", "").partition("_after_")
        need(not tied or tied in reasoning, "Item was provided without its required 'reasoning' item")
    calls.settled()


def _check_message(item, calls):
    need(item["content"], "a message must not be empty")
    if item["role"] != "assistant":
        calls.settled()
    kinds = {"output_text"} if item["role"] == "assistant" else {"input_text", "input_image", "input_file"}
    if isinstance(item["content"], list):
        need({part["type"] for part in item["content"]} <= kinds, "a part of the wrong type")


def events(body, reply):
    """The reply's events, and then its final ones. An item's id names the reasoning that it is tied to."""
    made, items, tie = [{"type": "response.created", "response": {"status": "in_progress"}}], [], ""
    for index, part in enumerate(reply.parts):
        item, kind, text = _item(body, part, f"{len(body['input'])}_{index}{tie}")
        if isinstance(part, Think) and part.signed:
            tie = f"_after_{item['id']}"
        opening = {"type": item["type"], "id": item["id"]}
        made.append({"type": "response.output_item.added", "output_index": index, "item": opening})
        made += [{"type": f"response.{kind}.delta", "output_index": index, "delta": p} for p in pieces(text)]
        made.append({"type": "response.output_item.done", "output_index": index, "item": item})
        items.append(item)
    if reply.stop == "refusal":
        items.append(
            {"type": "message", "id": "msg", "content": [{"type": "refusal", "refusal": "Not that."}]}
        )
    usage = {
        "input_tokens": reply.uncached + 25,
        "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 5},
        "output_tokens": 7,
        "output_tokens_details": {"reasoning_tokens": 3},
    }
    response = {"model": body["model"], "status": "completed", "output": items, "usage": usage}
    if reply.stop not in ("end", "refusal"):
        reason = "max_output_tokens" if reply.stop == "length" else reply.stop
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return made, [{"type": f"response.{response['status']}", "response": response}]


def _item(body, part, id):
    if isinstance(part, Call):
        call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
        return {"type": "function_call", "id": f"fc_{id}", **call}, "function_call_arguments", part.arguments
    if isinstance(part, Think):
        summary = [{"type": "summary_text", "text": part.text}] if part.text else []
        sealed = digest(body["model"], f"rs_{id}", summary) if part.signed else None
        item = {"type": "reasoning", "id": f"rs_{id}", "summary": summary, "encrypted_content": sealed}
        return item, "reasoning_summary_text", part.text
    content = [{"type": "output_text", "text": part, "annotations": []}]
    item = {
        "type": "message",
        "id": f"msg_{id}",
        "role": "assistant",
        "phase": "commentary",
        "content": content,
    }
    return item, "output_text", part
