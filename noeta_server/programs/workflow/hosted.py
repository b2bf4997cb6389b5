"""A workflow as a runner holds it: replay the function, then carry out its calls until one must wait."""

from functools import partial

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES, MIB
from noeta_server import user_code
from noeta_server.kernel.agent.endings import task_ended
from noeta_server.kernel.agent.reducers import Folding
from noeta_server.kernel.agent.waiting import expiry
from noeta_server.kernel.workflow.state import REDUCER
from noeta_server.programs.workflow.coroutine import Coroutine
from noeta_server.programs.workflow.run import Nondeterministic, Reply, Run
from noeta_server.programs.workflow.waves import cancel_all
from noeta_server.runner.host import Host
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.pickup import Folded
from noeta_server.runner.stops import Interrupted
from noeta_server.schemas import problem_with
from noeta_server.sdk.workflow.definition import Workflow
from noeta_server.sdk.workflow.results import NeedsHuman, StepFailed, WaveFailed
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)
_MAX_STAGED = 1_000
_IDS_AT_ONCE = 10_000
_REASONS = {
    WaveFailed: "wave_failed",
    StepFailed: "step_failed",
    NeedsHuman: "needs_human",
    Nondeterministic: "nondeterministic",
}


class HostedWorkflow:
    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self.folding = Folding([REDUCER])
        self.info = pb.AgentInfo(
            name=workflow.name, version=workflow.version, description=workflow.description, workflow=True
        )

    async def drive(self, host: Host, log: ClaimedLog, folded: Folded) -> None:
        run = Run(log, self._workflow.version)
        if log.committed == 1:
            run.stage(run_started=pb.RunStarted(version=run.version))
        while log.held and not log.draining:
            await log.catch_up()
            state = log.state
            if state.cancel is not None or state.turn.stopping:
                await log.commit(
                    [task_ended(pb.TASK_STATUS_CANCELLED, error=state.cancel.reason if state.cancel else "")]
                )
            elif run.journal.input is None and self._workflow.takes_input:
                await log.commit([pb.Event(waiting=pb.Waiting(on=pb.WAIT_ON_INPUT))])
            else:
                await _advance(run, self._coroutine(run, folded))

    def _coroutine(self, run: Run, folded: Folded) -> Coroutine:
        """The one that is suspended here, unless another runner has voided what it went through."""
        journal, kept = run.journal, folded.kept
        if not isinstance(kept, Coroutine) or kept.invalidations != journal.invalidations:
            folded.close()
            wake = partial(run.log.link.wake, run.log.task_id)
            kept = folded.kept = Coroutine(
                self._workflow, run.log.task_id, journal.input or "", journal.invalidations, wake
            )
        return kept


async def _advance(run: Run, coroutine: Coroutine) -> None:
    log = run.log
    run.position = coroutine.position
    try:
        step = await log.ahead_of_a_step(coroutine.next())
        if isinstance(step, Reply):
            run.entry(None)
            await log.commit([_ending(run, step)])
        elif isinstance(outcome := await step.advance(run), Reply):
            coroutine.reply(outcome)
            if len(log.staged) > _MAX_STAGED:
                await log.commit()
        elif outcome is not None and run.journal.has_leftovers:
            await _drop_leftovers(run)
        elif outcome is not None:
            await log.commit([pb.Event(waiting=outcome)])
    except Interrupted:
        await log.settle()
    except Nondeterministic as error:
        await log.commit([_ending(run, Reply(error=error))])
    coroutine.invalidations = run.journal.invalidations


async def _drop_leftovers(run: Run) -> None:
    """Stop what void entries left running. A task that is planned again later goes on from its log."""
    tasks = run.journal.executions.leftovers()
    run.log.posts += [
        expiry(run.log.task_id, entry.opened.request_id) for entry in run.journal.open_requests()
    ]
    for start in range(0, len(tasks) or 1, _IDS_AT_ONCE):
        some = tasks[start : start + _IDS_AT_ONCE]
        await cancel_all(run, some, "its workflow no longer plans it")
        run.stage(tasks_dropped=pb.TasksDropped(task_ids=[task.planned.task_id for task in some]))


def _ending(run: Run, end: Reply) -> pb.Event:
    if (error := end.error) is not None:
        if type(error) in _REASONS:
            return task_ended(pb.TASK_STATUS_FAILED, error=f"{_REASONS[type(error)]}: {error}")
        _log.warning("the workflow of task %s raised", run.log.task_id, exc_info=error)
        return task_ended(pb.TASK_STATUS_FAILED, error=f"workflow_error: {user_code.describe(error)}")
    if problem := _problem_with(end.value, run.log.state.config.output_schema_json):
        return task_ended(pb.TASK_STATUS_FAILED, error=f"invalid_output: {problem}")
    return task_ended(pb.TASK_STATUS_DONE, end.value)


def _problem_with(answer: str, schema_json: str) -> str | None:
    if len(answer.encode()) > ITEM_BYTES:
        return f"the answer is over {ITEM_BYTES // MIB} MiB"
    return problem_with(answer, schema_json) if schema_json else None
