"""Checking a workflow's run: the runner's own driver takes it as far as it can go without an effect."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import cast

from noeta_client import v1 as pb
from noeta_client.contract.reasons import failure_reason
from noeta_client.errors import TaskNotFound, UnreadableLog
from noeta_server.kernel.task.usage import Meter
from noeta_server.kernel.workflow.state import RunState
from noeta_server.kernel.workflow.waves import Standing
from noeta_server.programs.check.dry_log import DryLog, Stopped
from noeta_server.programs.check.findings import Finding, Verdict, Work
from noeta_server.programs.workflow.inspection import READS_AT_ONCE, events_under, first_change
from noeta_server.programs.workflow.program import WorkflowProgram
from noeta_server.programs.workflow.replay import Replay
from noeta_server.runner.link import Link
from noeta_server.runner.program import Environment, LoadedTask

# This bounds the look ahead of a run that sleeps in a loop.
_MOST_SLEEPS = 100


class RunLog(DryLog[RunState]):
    def stage(self, results: Iterable[pb.Event]) -> None:
        results = list(results)
        # The driver gives up on a step that it finds started, but its runner may be about to finish it.
        if any(each.extension_recorded.workflow.step_finished.unknown for each in results):
            raise Stopped
        super().stage(results)


async def check_run(program: WorkflowProgram, log: RunLog, run: LoadedTask[RunState], found: Finding) -> None:
    """Raises what the driver would raise on a runner, such as Blocked."""
    state = run.state
    replaced_before = _replaced(state)
    intent = await _drive(program, log, run)
    for _ in range(_MOST_SLEEPS):
        # A sleep has no result to guess, so the replay can go on to meet what lies after it.
        if intent.waiting.on != pb.WAIT_ON_TIMER or not _has_unused(run):
            break
        log.link.set_clock(intent.waiting.until)
        intent = await _drive(program, log, run)
    if intent.HasField("task_ended"):
        if failure_reason(intent.task_ended.status, intent.task_ended.error) == "workflow_error":
            found.note(Verdict.FAILS, intent.task_ended.error)
    elif state.cancel is None and (unasked := await _unasked_effect(log.link, run)):
        found.note(
            Verdict.MAY_BLOCK,
            f"the code has not yet asked for {unasked}, and blocks if it later does with other arguments",
        )
    for event in log.results:
        if (record := event.extension_recorded.workflow).HasField("stream_invalidated"):
            found.note(Verdict.REDOES, record.stream_invalidated.reason)
            found.again.steps += sum(state.call(n).kind == "step" for n in record.stream_invalidated.calls)
    replaced = sorted(_replaced(state) - replaced_before)
    for start in range(0, len(replaced), READS_AT_ONCE):
        some = replaced[start : start + READS_AT_ONCE]
        await asyncio.gather(*(_count_task(log.link, child_id, found.again) for child_id in some))


async def _drive(program: WorkflowProgram, log: RunLog, run: LoadedTask[RunState]) -> pb.Event:
    """Return the intent at which the run stopped, or an empty event if there was none."""
    try:
        # Only agents use the runner's environment.
        await program.drive(cast(Environment, None), log, run)
    except Stopped as stopped:
        if stopped.intent:
            return stopped.intent[-1]
    return pb.Event()


def _has_unused(run: LoadedTask[RunState]) -> bool:
    """With no recorded call left over, no later call can be in conflict with one."""
    return isinstance(run.memory, Replay) and bool(run.memory.unused.standing or run.state.tasks.spare)


async def _unasked_effect(link: Link, run: LoadedTask[RunState]) -> str:
    """Describe a recorded step or task that changed something, and that the replay has not asked for."""
    if not isinstance(run.memory, Replay):
        return ""
    tasks = [task for task in run.state.tasks.spares() if task.standing is Standing.UNCHECKED]
    for call in run.memory.unused.standing.values():
        if call.kind == "step" and not call.opened.read_only:
            return f"the step {call.opened.name!r}"
        if call.wave is not None:
            tasks += (task for task in run.state.tasks.of(call.wave) if task.child_id)
    change = await first_change(link, tasks)
    return f"the task {change[0].child_id}, which {change[1]}" if change else ""


def _replaced(state: RunState) -> set[str]:
    return {task.child_id for task in state.tasks.spares() if task.standing is Standing.REPLACEABLE}


async def _count_task(link: Link, task_id: str, work: Work) -> None:
    work.tasks += 1
    meter = Meter()
    # The work of a task whose log is gone cannot be counted.
    with suppress(TaskNotFound, UnreadableLog):
        async for event in events_under(link, task_id):
            work.count(event, meter)
