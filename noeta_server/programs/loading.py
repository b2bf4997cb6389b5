"""Turning an app's agents and workflows into the programs that a runner hosts."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from noeta_server.plugins.builtin import plugins_of
from noeta_server.programs.agent.changing import ChangingAgent
from noeta_server.programs.agent.definition import LoadedAgent, check_unique
from noeta_server.programs.agent.program import AgentProgram
from noeta_server.programs.deps import Deps
from noeta_server.programs.workflow.program import WorkflowProgram
from noeta_server.runner.program import Program
from noeta_server.sdk.agent import Agent, descriptions
from noeta_server.sdk.framework import framework_of
from noeta_server.sdk.plugin import ChangingPlugin
from noeta_server.sdk.workflow import Workflow
from noeta_server.startup import StartupError


def all_hosted(given: Sequence[Agent | Workflow]) -> list[Agent | Workflow]:
    """These, and the sub-agents and hand-off targets that are hosted along with them."""
    hosted = list(dict.fromkeys(given))
    for each in hosted:  # It grows as sub-agents and hand-offs are found.
        found = (*each.subagents, *each.handoffs) if isinstance(each, Agent) else ()
        hosted += [child for child in found if isinstance(child, Agent | Workflow) and child not in hosted]
    check_unique("agents and workflows", [each.name for each in hosted])
    return hosted


async def load_programs(given: Sequence[Agent | Workflow], stack: AsyncExitStack) -> dict[str, Program[Any]]:
    return await load_exactly(all_hosted(given), stack)


async def load_exactly(hosted: Sequence[Agent | Workflow], stack: AsyncExitStack) -> dict[str, Program[Any]]:
    """Load these and no others."""
    agents = [each for each in hosted if isinstance(each, Agent)]
    for agent in agents:
        _check_handoffs(agent, agents)
    for plugin in {id(plugin): plugin for agent in agents for plugin in agent.plugins}.values():
        await stack.enter_async_context(plugin.connect())
    subagents = {name for agent in agents for name in descriptions(agent.subagents)}
    programs: dict[str, Program[Any]] = {}
    sources = Deps(stack)
    for each in hosted:
        deps = await sources.open(each.deps, each.name)
        programs[each.name] = (
            _agent_program(each, subagents, deps) if isinstance(each, Agent) else WorkflowProgram(each, deps)
        )
    return programs


def _check_handoffs(agent: Agent, hosted: Sequence[Agent]) -> None:
    targets = descriptions(agent.handoffs)
    for each in hosted:
        if each.name in targets and (framework := framework_of(each)):
            raise StartupError(
                f"agent {agent.name!r} cannot hand off to {each.name!r}, since {framework.name} cannot go on "
                "from its conversation; list that one in subagents= instead"
            )


def _agent_program(agent: Agent, subagents: set[str], deps: object) -> AgentProgram:
    if any(isinstance(plugin, ChangingPlugin) for plugin in agent.plugins):
        changing = ChangingAgent(agent, subagents, deps)
        return AgentProgram(changing.current(), changing)
    return AgentProgram(LoadedAgent(agent, plugins_of(agent, subagents), deps))
