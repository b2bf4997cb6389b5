"""What happens when a replay makes new calls while the log has calls that it has not made.

A new call that stands for a recorded one, with other arguments, might repeat that call's effect. If the
recorded call changed nothing, it is made void. Otherwise the run is blocked before anything starts.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.kernel.task.approvals import expiry
from noeta_server.kernel.workflow.state import RecordedCall, divergence
from noeta_server.kernel.workflow.waves import Standing, WaveTask, work_of
from noeta_server.programs.workflow import waves
from noeta_server.programs.workflow.inspection import first_change
from noeta_server.programs.workflow.pending import PendingCall
from noeta_server.programs.workflow.run import Run
from noeta_server.runner.stops import Blocked
from noeta_server.sdk.workflow.requests import Step, WavePlan

# Inputs from outside may change once or twice under the same code; more is code that never repeats itself.
_MAX_DIVERGENCES = 3
_MOST_CONFLICTS = 1_000
_NAME_CHARS = 100


def may_differ(run: Run) -> bool:
    """Whether the log has anything that a new call could stand for."""
    return bool(run.replay.unused.standing or run.state.tasks.spare)


async def reconcile(run: Run, new: Sequence[PendingCall]) -> None:
    """Call this before any of the new calls is opened. Raises Blocked."""
    unused = run.replay.unused
    if unused.standing:
        _check_steps(run, [each for each in new if isinstance(each.request, Step)])
    for pending in new:
        request, kind = pending.request, pending.keys[0][0]
        if isinstance(request, WavePlan):
            await _reconcile_wave(run, pending, request)
        elif isinstance(request, Step):
            if replaced := next(unused.steps_like(request.opening, read_only=True), None):
                _invalidate(run, [replaced], _difference(replaced, request.opening), pending.ordinal)
        elif kind in ("sleep", "approval") and (replaced := next(unused.of_kind(kind), None)):
            _invalidate(run, [replaced], f"{_describe(replaced)} now has other input", pending.ordinal)


def _check_steps(run: Run, steps: Sequence[PendingCall]) -> None:
    allowed, conflicts, message = Counter(run.state.reruns), [], ""
    candidates: dict[tuple[str, str, bool], Iterator[RecordedCall]] = {}
    paired: set[int] = set()
    for pending in steps:
        start = pending.request.opening
        if allowed[start.name] > 0:
            allowed[start.name] -= 1
        elif first := next(run.replay.unused.steps_like(start, read_only=False), None):
            alike = candidates.setdefault(
                (start.name, start.function, not start.step_key),
                run.replay.unused.steps_like(start, read_only=False),
            )
            paired.add(number := next((call.number for call in alike if call.number not in paired), 0))
            conflicts.append(pb.Conflict(name=start.name, digest=start.digest, call=number))
            message = message or _difference(first, start)
    if conflicts:
        more = f" (and {len(conflicts) - 1} more like it)" if len(conflicts) > 1 else ""
        why = f"{message}{more}. It has started once, so running it might repeat its effect"
        raise Blocked(pb.BLOCK_CAUSE_REPLAY_CONFLICT, why, conflicts[:_MOST_CONFLICTS])


def _difference(recorded: RecordedCall, start: pb.StepStarted) -> str:
    was = recorded.opened
    subject = f"step {clip(start.name, _NAME_CHARS)!r}"
    if was.name != start.name:
        subject += f" was recorded as {clip(was.name, _NAME_CHARS)!r}"
        if was.digest == start.digest:
            return subject
        subject += ", and"
    if was.digest == start.digest:
        return f"{subject} was recorded with a step_key"
    # A step with no number was recorded with no digest of each argument.
    names = sorted(start.arguments.keys() | was.arguments.keys()) if was.call else []
    differing = [name for name in names if was.arguments.get(name) != start.arguments.get(name)]
    if not differing:
        return f"{subject} now has other arguments"
    return f"{subject} now has another value for {', '.join(f'`{name}`' for name in differing)}"


async def _reconcile_wave(run: Run, pending: PendingCall, plan: WavePlan) -> None:
    """A task whose work is unchanged is adopted. Only the others can be in conflict."""
    tasks, name, agents = run.state.tasks, plan.opening.name, {task.agent for task in plan.tasks}
    old: list[WaveTask] = list(tasks.spares())
    voided, namesakes = [], set()
    for call in run.replay.unused.of_kind("wave"):
        held = list(tasks.of(call.wave)) if call.wave else []
        if call.opened.name == name or any(task.planned.agent in agents for task in held):
            voided.append(call)
            old += [task for task in held if task.child_id]
        if call.opened.name == name:
            namesakes.add(call.number)
    wanted, replaced = Counter(map(work_of, plan.tasks)), []
    for task in old:
        if wanted[work := work_of(task.planned)] > 0 and not task.superseded:
            wanted[work] -= 1
        elif task.standing is Standing.UNCHECKED and (task.planned.agent in agents or task.call in namesakes):
            replaced.append(task)
    replaced = replaced if wanted.total() else []
    replaced_agents = sorted({task.planned.agent for task in replaced})
    change = await first_change(run.log.link, replaced)
    if change is None and (live := [task for task in replaced if task.live]):
        # A running task can start nothing once its cancel has committed, so the second look is final.
        run.record_input()
        await waves.drop(run, live)
        await run.log.commit()
        change = await first_change(run.log.link, live)
    if change is not None:
        task, what = change
        why = (
            f"wave {clip(name, _NAME_CHARS)!r} now has other input for {task.planned.agent}, and the "
            f"recorded task {task.child_id} {what}. A new task might repeat its effect"
        )
        numbers = [call.number for call in voided]
        conflict = pb.Conflict(name=name, digest=plan.opening.digest, agents=replaced_agents, waves=numbers)
        raise Blocked(pb.BLOCK_CAUSE_REPLAY_CONFLICT, why, [conflict])
    if voided or replaced:
        reason = f"wave {clip(name, _NAME_CHARS)!r} is planned with other tasks or another policy"
        _invalidate(run, voided, reason, pending.ordinal, replaced_agents)


async def stop_leftovers(run: Run) -> bool:
    """Before the run waits, stop what it has running but no longer asks for. Return whether there was any."""
    unused, seq = run.replay.unused, run.state.seq
    calls = [
        call for kind in ("wave", "approval") for call in unused.of_kind(kind) if call.finished_at is None
    ]
    if calls:
        _invalidate(run, calls, f"the code no longer waits for {_describe(calls[0])}", run.replay.calls_made)
    await waves.drop(run, [task for task in run.state.tasks.spares() if task.live and not task.dropped])
    return run.state.seq != seq


def _invalidate(
    run: Run, calls: Sequence[RecordedCall], reason: str, calls_made: int, agents: Sequence[str] = ()
) -> None:
    state = run.state
    if state.divergences.get(divergence(run.version, calls_made), 0) >= _MAX_DIVERGENCES:
        advice = "take time, randomness and I/O from ctx.now, ctx.random and ctx.step"
        raise Blocked(
            pb.BLOCK_CAUSE_NONDETERMINISTIC, f"every replay differs from the last: {reason}; {advice}"
        )
    run.record_input()
    invalidated = pb.StreamInvalidated(
        from_seq=state.seq + 1,
        reason=reason,
        version=run.version,
        entry=calls_made,
        calls=[call.number for call in calls],
        agents=agents,
    )
    if first := min(calls, key=lambda call: call.number, default=None):
        invalidated.from_seq = 1 if first.origin else first.seq
        if first.origin:
            invalidated.origin_task_id, invalidated.origin_seq = first.origin, first.seq
    for call in calls:
        run.replay.unused.forget_standing(call)
        if call.approval is not None and call.approval.item is None:
            run.log.posts.append(expiry(state.task_id, call.approval.request_id))
    run.stage(stream_invalidated=invalidated)
    run.replay.invalidations = state.invalidations


def _describe(call: RecordedCall) -> str:
    if call.kind == "sleep":
        return f"the sleep of {call.opened.seconds:g} s"
    return f"the {call.kind} {clip(call.key[1], _NAME_CHARS)!r}"
