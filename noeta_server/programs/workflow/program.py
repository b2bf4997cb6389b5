"""A workflow as a program that a runner can host."""

from noeta_client import v1 as pb
from noeta_server.kernel.workflow import fold
from noeta_server.kernel.workflow.state import RunState
from noeta_server.programs.workflow import endings
from noeta_server.programs.workflow.driver import Driver
from noeta_server.programs.workflow.replay import Replay
from noeta_server.programs.workflow.run import Run, record
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.program import Environment, LoadedTask, Program
from noeta_server.sdk.workflow import Workflow


class WorkflowProgram(Program[RunState]):
    state_type = RunState
    fold_version = "workflow"

    def __init__(self, workflow: Workflow, deps: object = None) -> None:
        self._workflow, self._deps, self.apply = workflow, deps, fold.apply
        self.info = pb.AgentInfo(
            name=workflow.name,
            version=workflow.version,
            description=workflow.description,
            workflow=True,
            pinned=workflow.on_edit == "pin",
        )

    async def drive(
        self, environment: Environment, log: ClaimedLog[RunState], task: LoadedTask[RunState]
    ) -> None:
        state, workflow = log.state, self._workflow
        if isinstance(kept := task.memory, Replay) and kept.left_at != state.seq:
            # Another runner has held the run since, and may have left a wave with tasks to start.
            kept.outstanding.waves_to_feed.update(kept.outstanding.waves)
        if log.committed == 1:
            log.stage([record(run_started=pb.RunStarted(version=self.info.version))])
        while log.held and not log.draining:
            await log.catch_up()
            if state.cancel is not None and not state.calls:
                await endings.end(log, "")
            elif state.input is None and workflow.takes_input:
                await log.commit([pb.Event(waiting=pb.Waiting(on=pb.WAIT_ON_INPUT))])
            else:
                replay = self._replay(task)
                await Driver(Run(log, self.info.version, replay)).drive()
                replay.left_at = state.seq

    def _replay(self, task: LoadedTask[RunState]) -> Replay:
        """The one that is suspended here, unless some of what it went through has since become void."""
        kept = task.memory
        if not isinstance(kept, Replay) or kept.invalidations != task.state.invalidations:
            task.close()
            kept = task.memory = Replay(self._workflow, task.state, self._deps)
        return kept

    def close_effects(self, state: RunState, cause: str) -> list[pb.Event]:
        return endings.close_steps(state, cause)
