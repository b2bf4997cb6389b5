"""Loading an app with other models and deps, while its own objects stay as they are."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from copy import copy
from functools import cache
from typing import Any

from noeta_client import v1 as pb
from noeta_server.models import Model, ModelError, ModelRequest, ReplyStream
from noeta_server.models.remote import RemoteModel
from noeta_server.plugins.remote_agents import RemoteAgent
from noeta_server.programs.agent.program import AgentProgram
from noeta_server.programs.loading import all_hosted, load_exactly
from noeta_server.runner.program import Program
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.framework import framework_of
from noeta_server.sdk.workflow import Workflow, WorkflowContext

Models = Model | Mapping[str, Model | RemoteAgent] | None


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
        named = models if isinstance(models, Mapping) else {}
        remote = {
            each.name: _for_remote(each, named.get(each.name))
            for each in hosted
            if isinstance(each, RemoteAgent)
        }
        agents = [each for each in hosted if isinstance(each, Agent)]
        _check_replaceable(models, agents)
        self._models = _by_agent(models, [each.name for each in agents], remote)
        self._hosted = [copy(remote.get(each.name, each)) for each in hosted]
        for each in self._hosted:
            if deps is not None:
                each.deps = deps
            if isinstance(each, Agent):
                each.model = self._models.get(each.name) or [*map(_keyless, each.models())]
                each.subagents = [
                    remote[sub.name] if isinstance(sub, RemoteAgent) else sub for sub in each.subagents
                ]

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


def _for_remote(remote: RemoteAgent, given: object) -> Agent | Workflow:
    """A test must not start real work at another service by accident, so only a local one is called."""
    name = remote.name
    if isinstance(given, Model):
        return Agent(name, given, description=remote.description)
    if isinstance(given, RemoteAgent) and given.name == name:
        return given
    if given is not None:
        raise TypeError(f"model= takes a Model or a RemoteAgent named {name!r} for that agent, not {given!r}")
    if remote.is_local:
        return remote

    async def refuse(ctx: WorkflowContext, text: str) -> str:
        raise RuntimeError(
            f"a test calls no other machine unless it asks to; replace it with stack(model={{{name!r}: ...}})"
        )

    refusing: Workflow = Workflow(refuse, name)
    refusing.description = remote.description
    return refusing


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


def _by_agent(models: Models, agents: Sequence[str], remote: Collection[str]) -> dict[str, Model]:
    if models is None:
        return {}
    if not isinstance(models, Mapping):
        return dict.fromkeys(agents, _checked(models))
    if unknown := [name for name in models if name not in agents and name not in remote]:
        names = ", ".join([*agents, *remote]) or "none"
        raise ValueError(f"model= names {unknown[0]!r}, but the agents are: {names}")
    return {
        name: _checked(model)
        for name, model in models.items()
        if not (name in remote and isinstance(model, RemoteAgent))
    }


def _checked(model: object) -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"model= takes a Model, or a dict of them by agent name, not {model!r}")
    return model
