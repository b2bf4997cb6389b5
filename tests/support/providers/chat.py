"""The Chat Completions API, with the stricter rules of self-hosted servers' templates."""

import json

from .responses import error_body
from .rules import Calls, check_strict, check_tools, need, only
from .script import Call, Think, pieces

STREAM_ERROR = error_body("server_error", "Overloaded")
_FIELDS = "model stream stream_options messages tools response_format reasoning_effort max_completion_tokens"


def check(body):
    only(body, f"{_FIELDS} max_tokens temperature tool_choice")
    need(body.get("tools") != [], "tools must not be empty")
    check_tools([tool["function"] for tool in body.get("tools", [])], "parameters")
    if format := body.get("response_format"):
        check_strict(format["json_schema"]["schema"], all_required=True)
    calls, before = Calls(id_limit=40), None
    for message in body["messages"]:
        role = message["role"]
        if role == "tool":
            need(isinstance(message["content"], str), "a tool's message is text")
            calls.answer(message["tool_call_id"])
        else:
            calls.settled()
            only(message, "role content tool_calls reasoning_content")
            need(role != before, "roles must alternate")
            need(role != "system" or before is None, "the system message must be first")
            need(message["content"] or message.get("tool_calls"), "a message must not be empty")
            need(message.get("tool_calls") != [], "tool_calls must not be empty")
        for call in message.get("tool_calls", ()):
            only(call, "id type function extra_content")
            calls.ask(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        before = role
    calls.settled()
    need(before in ("user", "tool"), "the last message must be the user's or a tool's")


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def events(body, reply):
    """The reply's chunks, and then its final ones."""
    made, calls = [chunk(role="assistant", content="")], 0
    for part in reply.parts:
        if isinstance(part, Call):
            head = {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": ""}}
            rest = [{"function": {"arguments": piece}} for piece in pieces(part.arguments)]
            made += [chunk(tool_calls=[{"index": calls, **piece}]) for piece in (head, *rest)]
            calls += 1
        elif isinstance(part, Think):
            made += [chunk(reasoning_content=piece) for piece in pieces(part.text)]
        else:
            made += [chunk(content=piece) for piece in pieces(part)]
    if reply.stop == "refusal":
        made.append(chunk(refusal="Not that."))
    reason = {"end": "tool_calls" if calls else "stop", "refusal": "stop"}.get(reply.stop, reply.stop)
    usage = {
        "prompt_tokens": reply.uncached + 25,
        "prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 5},
        "completion_tokens": 7,
        "completion_tokens_details": {"reasoning_tokens": 3},
    }
    counted = [{"choices": [], "usage": usage}] if body.get("stream_options", {}).get("include_usage") else []
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    return [head | each for each in made], [*(head | each for each in (chunk(reason), *counted)), "[DONE]"]
