"""Cutting a turn or a task short while leaving every call with exactly one result."""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, clip
from noeta_server.kernel.agent.state import TaskState
from noeta_server.kernel.task import events


def close_calls(state: TaskState, cause: str) -> list[pb.Event]:
    results = []
    for call in state.history.calls.values():
        if call.finished is not None:
            continue
        if call.parked is not None:
            results.append(
                events.tool_failed(call.id, f"This call started, and was still waiting when {cause}.")
            )
        elif call.starts:
            results.append(events.outcome_unknown(call.id, f"it had started when {cause}"))
        else:
            results.append(events.not_started(call.id, f"This call never started: {cause}."))
    return results


def cancel_foreground(state: TaskState, cause: str) -> list[pb.NewPost]:
    """Children that a call waits for have nobody to report to once it is closed."""
    body = pb.InboxBody(cancel=pb.Cancel(reason=cause))
    return [
        pb.NewPost(task_id=id, body=body, dedupe_key=f"child:abandoned:{id}")
        for id, child in state.children.items()
        if not child.background and child.ended is None
    ]


def task_ended(status: pb.TaskStatus.ValueType, answer: str = "", error: str = "") -> pb.Event:
    return pb.Event(
        task_ended=pb.TaskEnded(status=status, answer=answer, error=clip(clean(error), events.ERROR_CHARS))
    )


def force_end(
    state: TaskState, unread: Sequence[pb.InboxItem], status: pb.TaskStatus.ValueType, error: str = ""
) -> list[pb.Event]:
    """The events that end a task from any state, with no need of its agent."""
    cause = "the task was cancelled" if status == pb.TASK_STATUS_CANCELLED else "the task failed"
    taken = [events.input_taken(unread)] if unread else []
    return [*taken, *close_calls(state, cause), task_ended(status, error=error)]
