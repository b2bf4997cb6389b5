"""Loading an app with other models and deps, while its own objects stay as they are."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from copy import copy
from functools import cache
from typing import Any

from noeta_client import v1 as pb
from noeta_server.models import Model, ModelError, ModelRequest, ReplyStream
from noeta_server.models.remote import RemoteModel
from noeta_server.programs.agent.program import AgentProgram
from noeta_server.programs.loading import all_hosted, load_exactly
from noeta_server.runner.program import Program
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.framework import framework_of
from noeta_server.sdk.workflow import Workflow

Models = Model | Mapping[str, Model] | None


class _Refusing(Model):
    """Stands in for a provider's model, so that a test cannot use the developer's key by accident."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        raise ModelError(
            f"a test calls no provider unless it asks to; replace {self.name} with stack(model=...)"
        )


class StandIns:
    def __init__(self, given: Sequence[Agent | Workflow], models: Models, deps: object) -> None:
        for each in given:
            if not isinstance(each, Agent | Workflow):
                raise TypeError(f"stack() takes agents and workflows, not {each!r}")
        if not given:
            raise TypeError("stack() needs at least one agent or workflow")
        hosted = all_hosted(given)
        agents = [each for each in hosted if isinstance(each, Agent)]
        _check_replaceable(models, agents)
        self._models = _by_agent(models, [each.name for each in agents])
        self._hosted = [copy(each) for each in hosted]
        for each in self._hosted:
            if deps is not None:
                each.deps = deps
            if isinstance(each, Agent):
                each.model = self._models.get(each.name) or [*map(_keyless, each.models())]

    async def load(self, stack: AsyncExitStack) -> dict[str, Program[Any]]:
        programs = await load_exactly(self._hosted, stack)
        for name, program in programs.items():
            if isinstance(program, AgentProgram):
                program.agent.may_call_providers = False
                self._replace_named_models(program, self._models.get(name))
        return programs

    @staticmethod
    def _replace_named_models(program: AgentProgram, model: Model | None) -> None:
        # A call tells a task's own model from a fallback by identity, so each name keeps one object.
        program.agent.resolve_model = cache(lambda name: model or _Refusing(name))


def _check_replaceable(models: Models, agents: Sequence[Agent]) -> None:
    """Otherwise a test that meant to replace the model would call the provider."""
    for each in agents if models is not None else ():
        if (framework := framework_of(each)) and (not isinstance(models, Mapping) or each.name in models):
            raise ValueError(
                f"{framework.name} chooses the model of agent {each.name!r}, so give it one of that "
                "framework's test models, and name only the other agents in model={...}"
            )


def _keyless(model: str | Model) -> Model:
    if isinstance(model, str):
        return _Refusing(model)
    return _Refusing(model.name) if isinstance(model, RemoteModel) else model


def _by_agent(models: Models, agents: Sequence[str]) -> dict[str, Model]:
    if models is None:
        return {}
    for model in models.values() if isinstance(models, Mapping) else [models]:
        if not isinstance(model, Model):
            raise TypeError(f"model= takes a Model, or a dict of them by agent name, not {model!r}")
    if not isinstance(models, Mapping):
        return dict.fromkeys(agents, models)
    if unknown := [name for name in models if name not in agents]:
        raise ValueError(f"model= names {unknown[0]!r}, but the agents are: {', '.join(agents) or 'none'}")
    return dict(models)
