"""Anthropic's Messages API."""

import base64

from .rules import Calls, check_strict, check_tools, digest, need, only
from .script import Call, Think, pieces

STREAM_ERROR = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
_MAGIC = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8", "image/gif": b"GIF8", "image/webp": b"RIFF"}


def error_body(code, message):
    return {"type": "error", "error": {"type": code, "message": message}}


def check(body):
    only(body, "model max_tokens stream messages system tools thinking output_config metadata")
    need(body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0), "max_tokens is too low")
    check_tools(body.get("tools", []), "input_schema")
    if format := body.get("output_config", {}).get("format"):
        check_strict(format["schema"], all_required=False)
    messages, calls = body["messages"], Calls()
    need(messages and messages[0]["role"] == messages[-1]["role"] == "user", "start and end with the user")
    for index, message in enumerate(messages):
        need(message["content"], "a message must not be empty")
        if message["role"] == "assistant":
            calls.settled()
            _check_assistant(body, index, calls)
        else:
            need(message["role"] == "user", "this model has no such role")
            _check_user(message["content"], calls)
    need(body.get("tools") or not calls.seen, "a request with calls must define tools")
    _check_user(body.get("system", []), calls)
    blocks = [*body.get("system", []), *body.get("tools", []), *(b for m in messages for b in m["content"])]
    need(sum("cache_control" in block for block in blocks) <= 4, "at most 4 cache breakpoints")


def _check_user(blocks, calls):
    for block in blocks:
        if block["type"] == "tool_result":
            calls.answer(block["tool_use_id"])
            need(block["content"] or not block.get("is_error"), "an error result must not be empty")
            if isinstance(block["content"], list):
                _check_user(block["content"], Calls())
            continue
        calls.settled()
        if block["type"] == "image":
            magic = _MAGIC[block["source"]["media_type"]]
            need(base64.b64decode(block["source"]["data"]).startswith(magic), "the image is of another type")
        elif block["type"] == "document":
            only(block, "type source title cache_control")
            need(block["source"]["media_type"] == "application/pdf", "a base64 document must be a PDF")
        else:
            need(block["type"] == "text" and block["text"].strip(), "text blocks must not be blank")
    calls.settled()


def _check_assistant(body, index, calls):
    blocks = body["messages"][index]["content"]
    need(not blocks[-1]["type"].endswith("thinking"), "The final block cannot be `thinking`")
    for block in blocks:
        if block["type"] == "tool_use":
            only(block, "type id name input cache_control")
            calls.ask(block["id"], block["name"], block["input"])
        elif block["type"].endswith("thinking"):
            signature = _sign(body, index, block.get("thinking", ""))
            need(
                block.get("signature", block.get("data")) == signature,
                "Invalid `signature` in `thinking` block",
            )
        else:
            need(block["text"].strip(), "text blocks must not be blank")


def _sign(body, count, text):
    prefix = [body["model"], body.get("system"), body.get("tools"), body["messages"][:count]]
    return digest(_unmarked(prefix), text)


def _unmarked(value):
    if isinstance(value, dict):
        return {key: _unmarked(inner) for key, inner in value.items() if key != "cache_control"}
    return [_unmarked(inner) for inner in value] if isinstance(value, list) else value


def events(body, reply):
    """The reply's events, and then its final ones."""
    usage = {"input_tokens": reply.uncached, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 5}
    message = {"model": body["model"], "usage": usage | {"output_tokens": 1}}
    made = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, part in enumerate(reply.parts):
        block, deltas = _block(body, part)
        made.append({"type": "content_block_start", "index": index, "content_block": block})
        made += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        made.append({"type": "content_block_stop", "index": index})
    end = "tool_use" if any(isinstance(part, Call) for part in reply.parts) else "end_turn"
    delta = {"stop_reason": {"end": end, "length": "max_tokens"}.get(reply.stop, reply.stop)}
    if reply.stop == "refusal":
        delta["stop_details"] = {"type": "refusal", "category": None, "explanation": "Not that."}
    usage = {"input_tokens": None, "output_tokens": 7, "output_tokens_details": {"thinking_tokens": 3}}
    return made, [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]


def _block(body, part):
    if isinstance(part, Call):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(part.arguments)]
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}, deltas
    if isinstance(part, Think):
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(part.text)]
        if part.signed:
            signature = _sign(body, len(body["messages"]), part.text)
            deltas.append({"type": "signature_delta", "signature": signature})
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas
    return {"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(part)]
