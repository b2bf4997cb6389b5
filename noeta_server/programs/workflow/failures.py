"""What a run that fails records about retrying it: what it has undone, and what a person must check."""

import shlex

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.kernel.workflow.retries import Rewind, has_effect
from noeta_server.kernel.workflow.state import RecordedCall, RunState
from noeta_server.programs.workflow.error_trail import ErrorTrail

_MOST_UNKNOWN = 1_000
_NAME_CHARS = 60
_POINTS_SHOWN = 4


def describe_failure(state: RunState, trail: ErrorTrail, error: BaseException) -> pb.RunFailure:
    """Call this once every step has its result."""
    failure = trail.trace(error)
    rewind = Rewind(state, failure)
    if rewind.clean_up:
        failure.cleaned_up = (
            f"after it failed it ran {_name(rewind.clean_up[0])}, which may undo earlier work"
        )
    elif child_id := _child_that_cleaned_up(state, rewind):
        failure.cleaned_up = f"its task {child_id} has cleaned up, and cannot go on"
    if failure.cleaned_up:
        failure.remedy = _where_to_fork(state, rewind)
        return failure
    if rewind.causes:
        failure.remedy = _repeat_from(state, rewind.causes[0])
    for call in rewind.open:
        unknown = call.unknown
        if unknown is None or call.number in trail.retry_safe or unknown.resolution.HasField("happened"):
            continue
        if len(failure.unknown_steps) < _MOST_UNKNOWN:
            failure.unknown_steps.add(
                task_id=unknown.origin,
                seq=unknown.seq,
                call_id=str(unknown.result.call or unknown.seq),
                name=call.opened.name,
                step=True,
            )
    return failure


def _child_that_cleaned_up(state: RunState, rewind: Rewind) -> str:
    """One that the run cannot succeed without."""
    for call in rewind.causes:
        if call.wave is not None:
            tasks = list(state.tasks.of(call.wave))
            lost = [task.last_log_id for task in tasks if task.ended is not None and task.ended.cleaned_up]
            if len(tasks) - len(lost) < (call.opened.policy.quorum or len(tasks)):
                return lost[0]
    return ""


def _where_to_fork(state: RunState, rewind: Rewind) -> str:
    """Only a person knows what was undone. The first point is ahead of every effect, so it skips nothing."""
    candidates = [call for call in rewind.before if has_effect(state, call) or call in rewind.causes]
    points, busy_until = [], -1
    for call in candidates or rewind.clean_up:
        # A fork from a point at which another effect was running would not know that one's outcome.
        if rewind.opened_at[call.number] > busy_until:
            points.append(call)
        busy_until = max(busy_until, len(state.timeline) if call.finished_at is None else call.finished_at)
    first, *later = points
    remedy = _repeat_from(state, first)
    options = [f"{_fork_before(state, call)} from {_name(call)}" for call in later[-_POINTS_SHOWN:]]
    return f"{remedy}. To keep earlier work that was not undone: {'; '.join(options)}" if options else remedy


def _repeat_from(state: RunState, call: RecordedCall) -> str:
    return f"{_fork_before(state, call)} repeats everything from {_name(call)} on"


def _fork_before(state: RunState, call: RecordedCall) -> str:
    return f"noeta fork {shlex.quote(call.origin or state.task_id)} --through {call.seq - 1}"


def _name(call: RecordedCall) -> str:
    name = call.opened.name if call.kind == "step" else call.key[1]
    return f"the {call.kind} {clip(name, _NAME_CHARS)!r}" if name else f"the {call.kind}"
