"""Pydantic AI's messages as the log shows them, and as they are kept between turns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
)
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from noeta_client import v1 as pb
from noeta_server.frameworks.models import usage_from
from noeta_server.frameworks.notes import Notes
from noeta_server.sdk.framework import CallResult

_STOP_REASONS = {"length": pb.STOP_REASON_MAX_TOKENS, "content_filter": pb.STOP_REASON_REFUSAL}
_REASONING = ("reasoning_tokens", "thinking_tokens", "thoughts_tokens")


def prompt_of(message: pb.Message) -> str | list[UserContent]:
    parts: list[UserContent] = []
    for block in message.content:
        if block.HasField("image") or block.HasField("document"):
            file = block.image if block.HasField("image") else block.document
            parts.append(BinaryContent.narrow_type(BinaryContent(file.data, media_type=file.media_type)))
        elif block.text:
            parts.append(block.text)
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts


def shown(response: ModelResponse, usage: RequestUsage) -> pb.ModelResponse:
    reply = pb.ModelResponse(model=response.model_name or "", stop_reason=pb.STOP_REASON_END_TURN)
    reply.message.role, blocks = pb.ROLE_ASSISTANT, reply.message.content
    for part in response.parts:
        if isinstance(part, TextPart) and part.content:
            blocks.add(text=part.content)
        elif isinstance(part, ThinkingPart) and part.content:
            blocks.add().thinking.text = part.content
        elif isinstance(part, ToolCallPart):
            use = pb.ToolUse(id=part.tool_call_id, name=part.tool_name, input_json=part.args_as_json_str())
            blocks.add(tool_use=use)
            reply.stop_reason = pb.STOP_REASON_TOOL_USE
    reply.stop_reason = _STOP_REASONS.get(response.finish_reason or "", reply.stop_reason)
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    reasoning = max(usage.details.get(name, 0) for name in _REASONING)
    reply.usage.CopyFrom(usage_from(usage.input_tokens, read, written, usage.output_tokens, reasoning))
    return reply


def newest_results(messages: Sequence[ModelMessage]) -> dict[str, CallResult]:
    results = {}
    for message in reversed(messages):
        if not isinstance(message, ModelRequest):
            break
        for part in message.parts:
            if isinstance(part, ToolReturnPart):
                results[part.tool_call_id] = CallResult(part.model_response_str(), part.outcome != "success")
            elif isinstance(part, RetryPromptPart):
                results[part.tool_call_id] = CallResult(part.model_response(), True)
    return results


def with_notes(messages: list[ModelMessage], notes: Notes) -> list[ModelMessage]:
    if not notes:
        return messages
    return [
        replace(each, parts=[_noted(part, notes) for part in each.parts])
        if isinstance(each, ModelRequest)
        else each
        for each in reversed(messages)
    ][::-1]


def _noted(part: ModelRequestPart, notes: Notes) -> ModelRequestPart:
    # A result with a kind is Pydantic AI's own, and must keep its shape.
    if isinstance(part, ToolReturnPart) and not part.tool_kind:
        text = part.model_response_str(wrap_if_error=False)
        if note := notes.on(part.tool_call_id, text):
            text = f"{text}\n\n{note}"
            content: Any = [text, *part.files] if part.files else text
            return replace(part, content=content)
    elif isinstance(part, RetryPromptPart):
        text = part.content if isinstance(part.content, str) else to_json(part.content, fallback=str).decode()
        if note := notes.on(part.tool_call_id, text):
            return replace(part, content=f"{text}\n\n{note}")
    return part


def change(before: Sequence[ModelMessage], after: Sequence[ModelMessage]) -> str:
    """How many messages stay, and those that follow them. A history processor may have rewritten old ones."""
    kept = 0
    while kept < min(len(before), len(after)) and before[kept] == after[kept]:
        kept += 1
    return f"[{kept},{ModelMessagesTypeAdapter.dump_json(list(after[kept:])).decode()}]"


def history_of(changes: Sequence[str]) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    for each in changes:
        kept, _, added = each[1:-1].partition(",")
        messages[int(kept) :] = ModelMessagesTypeAdapter.validate_json(added)
    return messages
