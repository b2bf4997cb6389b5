"""One agent task while a runner holds it: what its steps, hooks and tools share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest, RequestHasher
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.agent.steps import Verdict
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Retry
from noeta_server.kernel.task.events import Results
from noeta_server.models import Model
from noeta_server.programs.agent.definition import LoadedAgent
from noeta_server.programs.agent.jobs import Jobs
from noeta_server.programs.agent.model.model_effect import OUTAGE_S, model_named
from noeta_server.programs.agent.model.outgoing import Outgoing
from noeta_server.programs.agent.model.side_calls import complete_aside
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.program import Environment
from noeta_server.sdk.context import SpawnRefused


class AgentRun:
    """It is the Backend of the task's contexts."""

    def __init__(
        self, environment: Environment, agent: LoadedAgent, log: ClaimedLog[AgentState], hasher: RequestHasher
    ) -> None:
        self.environment, self.agent, self.log, self.hasher = environment, agent, log, hasher
        self.state, self.deps = log.state, agent.deps
        self.home, self.workspace = environment.home, environment.workspace
        cwd = log.state.config.cwd
        self.cwd: Path = (self.workspace / cwd).resolve() if cwd else self.workspace
        self.jobs = Jobs(log.changed)
        self.outgoing = Outgoing(log)
        self.verdicts: dict[str, Verdict] = {}
        # The models whose prices and context windows have been loaded.
        self.listed: Sequence[Model] = ()
        # What an interrupted model call had streamed.
        self.partial: pb.TurnStopped | None = None
        # The answer that plugins have last been shown.
        self.reviewed: object = None
        # The seq of the record of this claim's newest failed model try.
        self.retry_seq = 0
        # The end of a wait that this claim has sat out, which holds even if the store's clock lags.
        self.waited_until = 0.0
        # The conversation's count of rewrites, if a side call has been made since the last call of the turn.
        self.called_aside_at: int | None = None
        self.model_policy = _model_policy(agent.retry, environment.settings.retry_delay_s)

    @property
    def job_names(self) -> Collection[str]:
        return self.jobs.running.keys()

    @property
    def output_type(self) -> Any:
        return self.agent.output_type

    @property
    def secrets(self) -> Mapping[str, str]:
        return self.log.secrets

    @property
    def may_leave(self) -> bool:
        """Whether the task can wait for a limit with no runner, and lose nothing by it.

        Hooks run again under the next claim. One that repeated its side call would use up the task's turn
        each time, and the task would never get further. A compaction that has been recorded is not repeated.
        """
        return not self.jobs.running and self.called_aside_at != self.state.history.conversation.rewrites

    def now(self) -> float:
        return self.log.link.now()

    def models(self) -> Sequence[Model]:
        """A task that names a model of its own has no fallbacks."""
        name, models = self.state.config.model, self.agent.models
        return (self.agent.resolve_model(name),) if name and name != models[0].name else models

    def model(self) -> Model:
        return model_named(self.models(), self.state.turn.fallback)

    def request(self) -> ModelRequest:
        state = self.state
        history, config = state.history, state.config
        system = history.prompts.get("system", "")
        if instructions := self.agent.instructions:
            system = "\n\n".join(filter(None, (system, *instructions)))
        return ModelRequest(
            messages=history.conversation.messages,
            system=system,
            tools=self.agent.specs(state),
            effort=config.effort,
            output_schema_json=config.output_schema_json or self.agent.output_schema_json,
            task_id=state.task_id,
            replies=history.replies,
        )

    def default_prompt(self, name: str) -> str:
        return self.agent.prompts[name]

    def start_job(
        self, name: str, job: Callable[[], Awaitable[None]], recorded: Callable[[], Results]
    ) -> None:
        self.jobs.start(name, job, recorded)

    def events(self, task_id: str, after: int, through: int | None) -> AsyncIterator[pb.Recorded]:
        return self.log.link.events(task_id, after, through, self.log.task_id)

    async def put_blob(self, data: bytes) -> str:
        return await self.log.link.put_blob(self.log.task_id, self.log.scrubber.data(data))

    async def get_blob(self, blob_id: str) -> bytes:
        return await self.log.link.get_blob(blob_id)

    async def complete(self, request: ModelRequest) -> pb.ModelResponse:
        may_leave, self.called_aside_at = self.may_leave, self.state.history.conversation.rewrites
        model = model_named(models := self.models(), self.state.turn.fallback)
        return await complete_aside(
            self.log, self.model_policy, models, model, request, self.outgoing, may_leave=may_leave
        )

    async def spawn(self, child: pb.NewChild, call_id: str, *, background: bool) -> None:
        if child.task_id in self.state.children:
            return
        spawned = pb.Spawned(
            children=[pb.SpawnedChild(id=child.task_id, call_id=call_id, background=background)]
        )
        result = await self.log.commit_aside(intent=[events.core(spawned=spawned)], children=[child])
        if result.withheld:
            raise SpawnRefused(result.detail or "the task is being cancelled")


@cache
def _model_policy(retry: Retry | None, first_delay_s: float) -> Policy:
    return Policy(retry_safe=True, retry=retry or Retry(within=OUTAGE_S, first_delay=first_delay_s))
