"""Shorthand for the events that more than one place writes."""

from collections.abc import Iterable, Mapping
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, clip, from_json, to_json

ERROR_CHARS = 4_000
_RESULTS = ("model_replied", "tool_finished", "waiting", "compacted")


def core(message: pb.Message | None = None, **record: Any) -> pb.Event:
    return pb.Event(extension_recorded=pb.ExtensionRecorded(core=pb.CoreRecord(**record), message=message))


def notice(text: str, kind: str | None = None, data: object = None) -> pb.Event:
    return core(
        notice=pb.Notice(text=clean(text), kind=kind, data_json="" if data is None else to_json(data))
    )


def turn_failed(reason: str, detail: str) -> pb.Event:
    return core(turn_failed=pb.TurnFailed(reason=reason, detail=clip(clean(detail), ERROR_CHARS)))


def input_taken(items: Iterable[pb.InboxItem]) -> pb.Event:
    event = pb.Event()
    taken = event.input_taken
    taken.items.extend(items)
    taken.through = taken.items[-1].seq
    return event


def tool_failed(call_id: str, text: str, meta: Mapping[str, Any] | None = None) -> pb.Event:
    result = pb.ToolResult(call_id=call_id, is_error=True, content=[pb.Block(text=clean(text))])
    return pb.Event(tool_finished=pb.ToolFinished(result=result, meta_json=to_json(meta) if meta else ""))


def not_started(call_id: str, text: str) -> pb.Event:
    return tool_failed(call_id, text, {"outcome": "not_started"})


def unknown_text(cause: str) -> str:
    return f"This call's outcome is unknown: {cause}. It may have taken effect; check before repeating it."


def outcome_unknown(call_id: str, cause: str) -> pb.Event:
    return tool_failed(call_id, unknown_text(cause), {"outcome": "unknown"})


def is_result(event: pb.Event) -> bool:
    """Whether the event shows that the task has got past what it was doing."""
    return event.WhichOneof("type") in _RESULTS or event.extension_recorded.workflow.HasField("step_finished")


def is_unknown(finished: pb.ToolFinished) -> bool:
    """Whether the call may or may not have had its effect."""
    if "unknown" not in finished.meta_json:
        return False
    try:
        return bool(from_json(finished.meta_json)["outcome"] == "unknown")
    except (ValueError, LookupError, TypeError):
        return False
