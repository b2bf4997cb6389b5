"""Between Noeta's messages and the SDK's items, which are the JSON of OpenAI's Responses API."""

import base64
from typing import Any

from agents import ModelResponse, Usage
from openai.types.responses import Response

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server.frameworks.models import usage_from
from noeta_server.frameworks.notes import Notes
from noeta_server.sdk.framework import CallResult

# What an image or a file is taken to cost, since its size says little.
_MEDIA_TOKENS = 1_500


def user_item(message: pb.Message) -> dict[str, Any]:
    if all(block.HasField("text") for block in message.content):
        return {"role": "user", "content": text_of(message.content)}
    return {"role": "user", "content": [_part(block) for block in message.content]}


def _part(block: pb.Block) -> dict[str, Any]:
    if block.HasField("image"):
        return {"type": "input_image", "image_url": _data_url(block.image), "detail": "auto"}
    if block.HasField("document"):
        name = block.document.name or "document.pdf"
        return {"type": "input_file", "file_data": _data_url(block.document), "filename": name}
    return {"type": "input_text", "text": block.text}


def _data_url(media: pb.Image | pb.Document) -> str:
    return f"data:{media.media_type};base64,{base64.b64encode(media.data).decode()}"


def reply_of(response: Response | ModelResponse) -> dict[str, Any]:
    """The parts of a reply that are recorded."""
    used = response.usage
    return {
        "id": response.id if isinstance(response, Response) else response.response_id,
        "model": getattr(response, "model", ""),
        "output": [item.to_dict(mode="json", warnings=False) for item in response.output],
        "usage": used
        and {
            "input_tokens": used.input_tokens or 0,
            "output_tokens": used.output_tokens or 0,
            "total_tokens": used.total_tokens or 0,
            "input_tokens_details": _counts(used.input_tokens_details, "cached_tokens", "cache_write_tokens"),
            "output_tokens_details": _counts(used.output_tokens_details, "reasoning_tokens"),
        },
    }


def _counts(details: object, *names: str) -> dict[str, int]:
    return {name: getattr(details, name, 0) or 0 for name in names}


def model_response(reply: dict[str, Any]) -> ModelResponse:
    """Like the OpenAI client, this does not validate items, since servers leave fields out."""
    response = ModelResponse([], Usage(requests=1, **reply["usage"] or {}), reply["id"])
    response.output = Response.construct(output=reply["output"]).output
    return response


def shown(reply: dict[str, Any]) -> pb.ModelResponse:
    response = pb.ModelResponse(model=reply["model"], stop_reason=pb.STOP_REASON_END_TURN)
    response.message.role, blocks = pb.ROLE_ASSISTANT, response.message.content
    for item in reply["output"]:
        if (kind := item.get("type")) == "function_call":
            blocks.add(
                tool_use=pb.ToolUse(id=item["call_id"], name=item["name"], input_json=item["arguments"])
            )
            response.stop_reason = pb.STOP_REASON_TOOL_USE
        elif kind == "reasoning":
            if text := "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ()):
                blocks.add(thinking=pb.Thinking(text=text))
        elif kind == "message":
            for part in item.get("content") or ():
                if text := part.get("text") or part.get("refusal"):
                    blocks.add(text=text)
                if part.get("refusal"):
                    response.stop_reason = pb.STOP_REASON_REFUSAL
            if item.get("status") == "incomplete":
                response.stop_reason = pb.STOP_REASON_MAX_TOKENS
    if used := reply["usage"]:
        inputs, reasoning = used["input_tokens_details"], used["output_tokens_details"]["reasoning_tokens"]
        read, written = inputs["cached_tokens"], inputs["cache_write_tokens"]
        response.usage.CopyFrom(
            usage_from(used["input_tokens"], read, written, used["output_tokens"], reasoning)
        )
    return response


def newest_results(request: str | list[Any]) -> dict[str, CallResult]:
    results = {}
    for item in reversed(request if isinstance(request, list) else ()):
        if item.get("type") == "function_call_output":
            text = text_in(item["output"])
            results[item["call_id"]] = CallResult(text, text.startswith("Tool '") and "not found" in text)
        elif results or item.get("role") == "user":
            break
    return results


def with_notes(conversation: Any, notes: Notes) -> Any:
    if not notes or isinstance(conversation, str):
        return conversation

    def noted(item: dict[str, Any]) -> dict[str, Any]:
        if item.get("type") != "function_call_output":
            return item
        if not (note := notes.on(item["call_id"], text_in(output := item["output"]))):
            return item
        if isinstance(output, str):
            return item | {"output": f"{output}\n\n{note}"}
        return item | {"output": [*output, {"type": "input_text", "text": note}]}

    return [noted(item) for item in reversed(conversation)][::-1]


def text_in(output: str | list[Any]) -> str:
    if isinstance(output, str):
        return output
    return "\n".join(part.get("text", f"[{part['type'].removeprefix('input_')}]") for part in output)


def tokens_in(value: object) -> int:
    if isinstance(value, dict):
        is_media = value.get("type") in ("input_image", "input_file")
        return _MEDIA_TOKENS if is_media else sum(map(tokens_in, value.values()))
    if isinstance(value, list):
        return sum(map(tokens_in, value))
    return 1 + len(value) // 4 if isinstance(value, str) else 0
