"""Shorthand for the events that more than one place writes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, clip, from_json, to_json
from noeta_server.kernel.task.effects import unknown_text

ERROR_CHARS = 4_000
_RESULTS = ("model_replied", "tool_finished", "waiting", "compacted")


class Results(msgspec.Struct):
    """Events for the next append, and the posts that must commit with them."""

    events: Sequence[pb.Event]
    posts: Sequence[pb.NewPost] = ()


def core(message: pb.Message | None = None, **record: Any) -> pb.Event:
    return pb.Event(extension_recorded=pb.ExtensionRecorded(core=pb.CoreRecord(**record), message=message))


def notice(text: str, kind: str | None = None, data: object = None) -> pb.Event:
    return core(
        notice=pb.Notice(text=clean(str(text)), kind=kind, data_json="" if data is None else to_json(data))
    )


def turn_failed(reason: str, detail: str) -> pb.Event:
    return core(turn_failed=pb.TurnFailed(reason=reason, detail=clip(clean(detail), ERROR_CHARS)))


def task_ended(status: pb.TaskStatus.ValueType, answer: str = "", error: str = "") -> pb.Event:
    ended = pb.TaskEnded(status=status, answer=answer, error=clip(clean(error), ERROR_CHARS))
    return pb.Event(task_ended=ended)


def cancelled(cancel: pb.Cancel) -> pb.Event:
    event = task_ended(pb.TASK_STATUS_CANCELLED, error=cancel.reason)
    event.task_ended.forced = cancel.force
    return event


def blocked(why: pb.Blocked) -> pb.Event:
    return pb.Event(waiting=pb.Waiting(on=pb.WAIT_ON_EXTERNAL, blocked=why))


def input_taken(items: Iterable[pb.InboxItem]) -> pb.Event:
    event = pb.Event()
    taken = event.input_taken
    taken.items.extend(items)
    taken.through = taken.items[-1].seq
    return event


def tool_started(use: pb.ToolUse, read_only: bool) -> pb.Event:
    event = pb.Event()
    event.tool_started.call.CopyFrom(use)
    event.tool_started.read_only = read_only
    return event


def tool_failed(call_id: str, text: str, meta: Mapping[str, Any] | None = None) -> pb.Event:
    result = pb.ToolResult(call_id=call_id, is_error=True, content=[pb.Block(text=clean(text))])
    return pb.Event(tool_finished=pb.ToolFinished(result=result, meta_json=to_json(meta) if meta else ""))


def not_started(call_id: str, text: str) -> pb.Event:
    return tool_failed(call_id, text, {"outcome": "not_started"})


def outcome_unknown(call_id: str, cause: str) -> pb.Event:
    return tool_failed(call_id, unknown_text("This call's", cause), {"outcome": "unknown"})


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


def is_unknown_step(finished: pb.StepFinished) -> bool:
    """Whether this is the record that left a step's outcome unknown, and not a fork's repeat of it."""
    return finished.unknown and not finished.inherited
