"""Giving each run of an agent within a turn a durable copy of that agent.

An `as_tool` agent, or one that a guardrail or a tool runs, is held where no copy of its parent can replace
it. So Noeta stands in front of the SDK's default runner. Outside a durable turn, runs pass unchanged.
"""

import asyncio
import copy
import dataclasses
import hashlib
from typing import Any

from agents import Agent, FunctionTool, GuardrailFunctionOutput, Handoff, RunConfig, RunContextWrapper, Tool
from agents.tool_context import ToolContext

from noeta_client.contract.text import from_json, to_json
from noeta_server.frameworks.adapter import Adapter
from noeta_server.frameworks.notes import Notes
from noeta_server.frameworks.openai_agents import internals, refusals
from noeta_server.frameworks.openai_agents.models import DurableProvider, durable_model
from noeta_server.frameworks.openai_agents.outputs import jsonable
from noeta_server.frameworks.openai_agents.scope import Scope, current, entered
from noeta_server.frameworks.openai_agents.servers import Servers
from noeta_server.frameworks.openai_agents.tools import durable_tool


def intercept_runs() -> None:
    if not isinstance(runner := internals.get_default_agent_runner(), _Runner):
        internals.set_default_agent_runner(_Runner(runner))


class _Runner(internals.AgentRunner):
    def __init__(self, inner: internals.AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        if (scope := _scope()) is None:
            return await self._inner.run(starting_agent, input, **options)
        with entered(_lane_for(scope, starting_agent, input)):
            return await self._inner.run(
                scope.runs.agent(starting_agent), input, **scope.runs.options(options)
            )

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        if (scope := _scope()) is None:
            return self._inner.run_streamed(starting_agent, input, **options)
        with entered(_lane_for(scope, starting_agent, input)):
            return self._inner.run_streamed(
                scope.runs.agent(starting_agent), input, **scope.runs.options(options)
            )

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        return self._inner.run_sync(starting_agent, input, **options)


def _scope() -> Scope | None:
    """A sync tool's thread has the turn's context variables, but cannot reach the turn from its own loop."""
    scope = current.get(None)
    return scope if scope and scope.runs.loop is asyncio.get_running_loop() else None


def _lane_for(scope: Scope, agent: Agent[Any], input: object) -> Scope:
    name = (
        ""
        if scope.ordered
        else hashlib.sha256(f"{agent.name}\n{input}".encode(errors="replace")).hexdigest()[:12]
    )
    scope.started[name] += 1
    return scope.within(f"{name}.{scope.started[name]}")


class Runs:
    """The copies that one turn has made."""

    def __init__(self, adapter: Adapter, servers: Servers, default_config: RunConfig, task_id: str) -> None:
        self._servers, self._default_config = servers, default_config
        self.adapter, self.loop, self._task_id = adapter, asyncio.get_running_loop(), task_id
        self.notes = Notes()
        # Each is by the id of an original, which is held so that no other object can take that id.
        self._agents: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        self._tools: dict[int, tuple[FunctionTool, FunctionTool]] = {}

    def original(self, agent: Agent[Any]) -> Agent[Any]:
        return self._agents.get(id(agent), (agent,))[0]

    def options(self, options: dict[str, Any]) -> dict[str, Any]:
        given = options.get("run_config") or self._default_config
        config = RunConfig(**given) if isinstance(given, dict) else given
        refusals.check_run(self.adapter, options, config)
        config = dataclasses.replace(
            config,
            model=durable_model(config.model),
            model_provider=DurableProvider(config.model_provider),
            input_guardrails=_guardrails(config.input_guardrails, "run_input"),
            output_guardrails=_guardrails(config.output_guardrails, "run_output"),
            # A replay would export its spans again, and they hold the conversation.
            tracing_disabled=config.tracing_disabled or config.tracing is None,
            # The SDK makes its prompt cache key from this.
            group_id=config.group_id or self._task_id,
        )
        return options | {"run_config": config}

    def agent(self, original: Agent[Any]) -> Agent[Any]:
        if id(original) in self._agents:
            return self._agents[id(original)][1]
        refusals.check_agent(self.adapter, original)
        agent = copy.copy(original)
        self._agents[id(original)] = self._agents[id(agent)] = original, agent
        agent.model = durable_model(original.model)
        agent.mcp_servers = self._servers.durable(original.mcp_servers)
        agent.input_guardrails = _guardrails(original.input_guardrails, "input")
        agent.output_guardrails = _guardrails(original.output_guardrails, "output")
        agent.handoffs = [
            self.agent(each) if isinstance(each, Agent) else self._handoff(each) for each in original.handoffs
        ]
        all_tools = agent.get_all_tools

        async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
            return [self._tool(agent, tool) for tool in await all_tools(run_context)]

        agent.get_all_tools = get_all_tools  # type: ignore[method-assign]
        return agent

    def _tool(self, agent: Agent[Any], tool: Tool) -> Tool:
        if not isinstance(tool, FunctionTool):
            refusals.check_tool(self.adapter, tool)
            return tool
        if any(tool is each for each in agent.tools):
            if id(tool) not in self._tools:
                self._tools[id(tool)] = tool, durable_tool(tool)
            return self._tools[id(tool)][1]

        async def ready(context: ToolContext[Any]) -> str:
            servers: list[Any] = agent.mcp_servers
            for server in servers:
                await server.check(context, agent)
            return ""

        return durable_tool(tool, ready if agent.mcp_servers else None)

    def _handoff(self, original: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            if (target := internals.target_of(original)) is None:
                return self.agent(await original.on_invoke_handoff(context, arguments))

            async def on_handoff() -> str:
                await original.on_invoke_handoff(context, arguments)
                return ""

            scope = current.get()
            await scope.turn.step(f"handoff:{original.tool_name}", on_handoff, scope.lane)
            return self.agent(target)

        handoff = copy.copy(original)
        handoff.on_invoke_handoff = invoke
        return handoff


def _guardrails(guardrails: list[Any] | None, kind: str) -> list[Any]:
    return [_guardrail(each, f"{kind}{at}") for at, each in enumerate(guardrails or ())]


def _guardrail(original: Any, place: str) -> Any:
    """Its verdict is recorded, so a replay can neither trip it afresh nor pay for it again."""
    name = f"guardrail:{place}:{original.get_name()}"

    async def judge(
        context: RunContextWrapper[Any], agent: Agent[Any], judged: Any
    ) -> GuardrailFunctionOutput:
        scope = current.get()

        async def verdict() -> str:
            with entered(scope.within(name)):
                output = (await original.run(**{"context": context, "agent": agent, argument: judged})).output
            return to_json({"tripped": bool(output.tripwire_triggered), "info": jsonable(output.output_info)})

        recorded = from_json(await scope.turn.step(name, verdict, scope.lane))
        return GuardrailFunctionOutput(recorded["info"], recorded["tripped"])

    argument = "input" if "input" in place else "agent_output"
    return dataclasses.replace(original, guardrail_function=judge, name=original.get_name())
