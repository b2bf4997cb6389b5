"""Cutting a turn or a task short while leaving every call with exactly one result."""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_server.kernel.agent.state import AgentState, ToolCall
from noeta_server.kernel.task import events

TURN_STOPPED = "the turn was stopped"


def close_calls(state: AgentState, cause: str) -> list[pb.Event]:
    return [close_call(call, cause) for call in state.history.calls.values() if call.finished is None]


def close_call(call: ToolCall, cause: str) -> pb.Event:
    if call.parked is not None:
        return events.tool_failed(call.id, f"This call started, and was still waiting when {cause}.")
    if call.retry_at is not None:
        return events.tool_failed(call.id, f"This call failed, and was to be tried again when {cause}.")
    if call.starts:
        return events.outcome_unknown(call.id, f"it had started when {cause}")
    return events.not_started(call.id, f"This call never started: {cause}.")


def cancel_foreground(state: AgentState, cause: str) -> list[pb.NewPost]:
    """Children that a call waits for have nobody to report to once it is closed."""
    return [
        abandon(id, cause)
        for id, child in state.children.items()
        if not child.background and child.ended is None
    ]


def abandon(child_id: str, cause: str) -> pb.NewPost:
    body = pb.InboxBody(cancel=pb.Cancel(reason=cause))
    return pb.NewPost(task_id=child_id, body=body, dedupe_key=f"child:abandoned:{child_id}")


def force_end(
    state: AgentState, unread: Sequence[pb.InboxItem], status: pb.TaskStatus.ValueType, error: str = ""
) -> list[pb.Event]:
    """The events that end a task from any state, with no need of its agent."""
    cause = "the task was cancelled" if status == pb.TASK_STATUS_CANCELLED else "the task failed"
    taken = [events.input_taken(unread)] if unread else []
    return [*taken, *close_calls(state, cause), events.task_ended(status, error=error)]
