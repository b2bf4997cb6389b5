"""One agent task while a runner holds it: what its steps, hooks and tools share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest, RequestHasher
from noeta_server.kernel.agent.steps import Verdict
from noeta_server.kernel.task import events
from noeta_server.models import Model, resolve_model
from noeta_server.programs.agent.jobs import Jobs
from noeta_server.programs.agent.model_calls import complete_aside
from noeta_server.runner.host import Host
from noeta_server.runner.log import ClaimedLog
from noeta_server.sdk.context import SpawnRefused, TaskView

if TYPE_CHECKING:
    from noeta_server.programs.agent.hosted import HostedAgent


class AgentRun:
    def __init__(self, host: Host, agent: HostedAgent, log: ClaimedLog, hasher: RequestHasher) -> None:
        self.host, self.agent, self.log, self.hasher = host, agent, log, hasher
        cwd = log.state.config.cwd
        self.cwd = (host.workspace / cwd).resolve() if cwd else host.workspace
        self.jobs = Jobs(log.stirred)
        self.verdicts: dict[str, Verdict] = {}
        # What an interrupted model call had streamed.
        self.partial: pb.TurnStopped | None = None
        self.reviewed: object = None
        self.images: dict[str, bytes] = {}

    def model(self) -> Model:
        name = self.log.state.config.model
        return resolve_model(name) if name and name != self.agent.model.name else self.agent.model

    def request(self) -> ModelRequest:
        state = self.log.state
        history, config = state.history, state.config
        return ModelRequest(
            messages=history.conversation.messages,
            system=history.prompts.get("system", ""),
            tools=self.agent.specs(state),
            effort=config.effort,
            output_schema_json=config.output_schema_json,
            task_id=state.task_id,
            replies=history.replies,
        )

    def stage_view(self, view: TaskView) -> None:
        """Move what a hook, tool or job recorded into the next append."""
        if view.held_events or view.held_posts:
            self.log.stage(view.held_events)
            self.log.posts += view.held_posts
            view.held_events, view.held_posts = [], []

    async def complete(self, request: ModelRequest) -> pb.ModelResponse:
        return await complete_aside(self, request)

    async def spawn(self, child: pb.NewChild, call_id: str, *, background: bool) -> None:
        if child.task_id in self.log.state.children:
            return
        spawned = pb.Spawned(
            children=[pb.SpawnedChild(id=child.task_id, call_id=call_id, background=background)]
        )
        result = await self.log.commit_aside(intent=[events.core(spawned=spawned)], children=[child])
        if result.withheld:
            raise SpawnRefused(result.detail or "the task is being cancelled")
