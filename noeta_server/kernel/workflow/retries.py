"""What a person's retry of a run keeps and reopens, beyond what a fork does.

A retry rewinds the run to the point in its timeline at which it began to fail. Calls that failed from there
on are made again. That is safe only if the run had no effect after that point, since such an effect may be
clean-up that undid earlier work.
"""

from noeta_client import v1 as pb
from noeta_server.kernel.workflow import forks
from noeta_server.kernel.workflow.state import Mark, RecordedCall, RunState

# Starts the error of a step whose function returned a result that could not be kept.
RAN_BUT = "it ran, but"


class Rewind:
    """The point at which a run began to fail, and the calls on each side of it."""

    def __init__(self, state: RunState, failure: pb.RunFailure) -> None:
        # The place in the timeline at which each call was opened.
        self.opened_at = {
            number: place for place, (mark, number) in enumerate(state.timeline) if mark is Mark.OPENED
        }
        self.causes = [state.call(number) for number in failure.causes]
        signs = [call.finished_at for call in self.causes]
        signs += self.opened_at.get(failure.first_call_after), state.cancelled_at, state.opened_at + 1
        self.point = min(place for place in signs if place is not None)
        calls = [call for call in state.calls if not call.discarded]
        self.before = [call for call in calls if self.opened_at[call.number] < self.point]
        self.after = calls[len(self.before) :]
        # Those that had no result when it began to fail.
        self.open = [
            call for call in self.before if call.finished_at is None or call.finished_at >= self.point
        ]
        self.clean_up = [call for call in self.after if has_effect(state, call)]


def has_effect(state: RunState, call: RecordedCall) -> bool:
    if call.wave is not None:
        return any(task.child_id for task in state.tasks.of(call.wave))
    return call.kind == "step" and not call.opened.read_only


def inherit(state: RunState) -> None:
    rewind = Rewind(state, state.failure or pb.RunFailure())
    if rewind.clean_up:
        # The store refuses such a retry, but one can still be passed down from a parent.
        return forks.inherit(state)
    if state.decoded is not None:
        _undo_after(state, rewind)
    forks.inherit(state)
    for call in rewind.open if state.decoded is not None else map(state.call, state.sequence[-1:]):
        _reopen(state, call, is_cause=call in rewind.causes)
    for task in state.tasks.spares():
        task.retried = True
    return None


def _undo_after(state: RunState, rewind: Rewind) -> None:
    """Set aside what the run did about its failure, such as waiting or reading, as it may now succeed."""
    for call in rewind.after:
        state.void(call)
        state.withdraw(call)
        # A step's result and a signal are kept, in case the run asks for them again.
        call.discarded = call.kind not in ("step", "signal")
    state.opened_at = max((at for at in rewind.opened_at.values() if at < rewind.point), default=-1)
    state.parked_at = 0
    if rewind.causes or state.cancelled_at is not None:
        state.notice_places = [place for place in state.notice_places if place <= rewind.point]
        state.notices = len(state.notice_places)


def _reopen(state: RunState, call: RecordedCall, *, is_cause: bool) -> None:
    now = state.created.retried_at
    if call.kind == "step":
        _reopen_step(state, call)
    elif call.kind == "sleep" and (is_cause or (call.finished_at is None and call.opened.until <= now)):
        # It may be the timer of an asyncio.timeout, which must not fire before the work has had its time.
        call.finished_at, call.opened.until = None, now + call.opened.seconds
    elif call.kind == "signal" and is_cause:
        state.void(call)
        call.discarded = True
    elif call.wave is not None and call.wave.done < (call.opened.policy.quorum or call.opened.size):
        state.void(call)


def _reopen_step(state: RunState, call: RecordedCall) -> None:
    if call.step is None:
        # It has no result, so it is treated as after a crash, with a fresh allowance of restarts.
        call.starts, call.failures, call.failing_since = 1, 0, 0
    elif call.step.unknown and call.unknown is not None:
        call.unknown.retrying = True
        _apply_resolution(state, call)
    elif call.step.error.startswith(RAN_BUT):
        # Its effect has happened, so the failure stands.
        state.finish(call)
    elif call.step.error:
        call.retry_at = 0


def resolve(state: RunState, resolved: pb.Resolved) -> None:
    place = resolved.task_id, resolved.seq
    for call in state.calls:
        if (unknown := call.unknown) is not None and (unknown.origin, unknown.seq) == place:
            unknown.resolution = resolved
            if unknown.retrying:
                _apply_resolution(state, call)


def _apply_resolution(state: RunState, call: RecordedCall) -> None:
    assert call.unknown is not None
    resolved = call.unknown.resolution
    call.step, call.finished_at, call.retry_at = call.unknown.result, None, None
    if resolved.happened:
        call.step = pb.StepFinished(call=call.number, result_json=resolved.result_json or "null")
        state.finish(call)
    elif resolved.HasField("happened"):
        call.retry_at = 0
