"""From state to the next step. It is called only while no effect of the task is running."""

from collections.abc import Mapping

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES
from noeta_client.contract.text import clip
from noeta_server.kernel.agent import waiting
from noeta_server.kernel.agent.calls import next_call_step
from noeta_server.kernel.agent.endings import TURN_STOPPED, cancel_foreground, close_calls
from noeta_server.kernel.agent.state import AgentState, Phase
from noeta_server.kernel.agent.steps import (
    AwaitRetry,
    CallModel,
    HandOff,
    Post,
    RunFramework,
    Step,
    Verdict,
    Yield,
)
from noeta_server.kernel.task import events
from noeta_server.kernel.task.config import DEFAULT_MAX_TURNS
from noeta_server.kernel.task.events import Results, task_ended
from noeta_server.kernel.task.waits import turn_detail

STOP_MARKER = "[The user stopped the previous turn before it was complete.]"
_CALL_MODEL = CallModel()


def decide(
    state: AgentState,
    verdicts: Mapping[str, Verdict],
    now: float,
    partial: pb.TurnStopped | None = None,
    by_framework: bool = False,
) -> Step:
    """`partial` is what an interrupted model call had streamed."""
    turn = state.turn
    if state.cancel is not None:
        if results := close_calls(state, "the task was cancelled"):
            return Results(results)
        if partial is not None and (partial.partial or partial.thinking):
            return Results([_cut_short(partial)])
        return Yield(events.cancelled(state.cancel))
    if turn.stopping and turn.phase is Phase.OPEN:
        return _stop(state, partial or pb.TurnStopped())
    if state.unannounced and turn.phase is Phase.OPEN:
        return Results([events.core(turn_opened=pb.TurnOpened(reply_to=state.reply_to))])
    if (state.timers or state.config.approval_timeout) and (due := waiting.due_posts(state, now)):
        return Post(due)
    if by_framework and turn.phase is Phase.OPEN:
        return RunFramework()
    if state.history.calls:
        return next_call_step(state, verdicts, now)
    if turn.phase is not Phase.OPEN:
        return _between_turns(state)
    if state.history.hand_off_to:
        return HandOff(state.history.hand_off_to)
    if (retry_at := turn.model_call.retry_at) is not None and retry_at > now:
        return AwaitRetry(retry_at)
    if why := out_of_model_calls(state):
        return Results([events.turn_failed("max_turns", why)])
    return _CALL_MODEL


def out_of_model_calls(state: AgentState) -> str:
    """Why the turn may begin no further model call, or "" if it may."""
    turn, limit = state.turn, state.config.max_turns or DEFAULT_MAX_TURNS
    if turn.model_calls >= limit and not turn.model_call.starts:
        return f"the turn used all {limit} of its model calls"
    return ""


def _stop(state: AgentState, partial: pb.TurnStopped) -> Results:
    cause = TURN_STOPPED
    stopped = pb.TurnStopped(partial=partial.partial, thinking=partial.thinking, marker=STOP_MARKER)
    return Results(
        [*close_calls(state, cause), events.core(turn_stopped=stopped)], cancel_foreground(state, cause)
    )


def _cut_short(partial: pb.TurnStopped) -> pb.Event:
    """The text is kept for people only. A fork or a new attempt asks the model again."""
    # JSON may take six bytes for a character, and the two must fit one event.
    text, thinking = (clip(each, ITEM_BYTES // 16) for each in (partial.partial, partial.thinking))
    return events.notice("The reply was cut short", "cut_short", {"partial": text, "thinking": thinking})


def _between_turns(state: AgentState) -> Step:
    turn = state.turn if state.turn.phase is Phase.FINISHED else state.closed
    answer = _fitted(turn.answer)
    if state.config.one_shot and turn.phase is Phase.FINISHED:
        if turn.failure:
            return Yield(task_ended(pb.TASK_STATUS_FAILED, error=turn.failure))
        if not state.queued:
            if turn.stopped:
                return Yield(task_ended(pb.TASK_STATUS_CANCELLED, answer, "its only turn was stopped"))
            if state.children:
                return Yield(waiting.for_children(state))
            if not any(timer.text for timer in state.timers.values()):
                return Yield(task_ended(pb.TASK_STATUS_DONE, answer))
    if (
        turn.phase is Phase.IDLE
        and state.created.parent_id
        and state.created.history_from
        and not state.inbox_through
    ):
        return Yield(
            task_ended(
                pb.TASK_STATUS_FAILED, error="bad_config: the attempt before it left nothing to go on from"
            )
        )
    event = waiting.for_input(state, answer, turn.failure, turn.declined)
    if state.reply_to:
        event.waiting.reply_to, event.waiting.stopped = state.reply_to, turn.stopped
    # With a message queued, the event only closes this turn: the task keeps its claim for the next.
    return Results([event]) if state.queued else Yield(event)


def _fitted(answer: str) -> str:
    """Joined pieces may pass what one event can hold."""
    while len(answer) > ITEM_BYTES // 8 and len(turn_detail(answer, "").encode()) > ITEM_BYTES:
        answer = clip(answer, len(answer) * 7 // 8)
    return answer
