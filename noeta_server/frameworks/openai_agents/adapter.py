"""Looking an agent over when the app loads, and running a turn of its conversation."""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from agents import (
    Agent,
    AgentOutputSchemaBase,
    FunctionTool,
    Handoff,
    InputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
)
from agents.models import get_default_model

from noeta_client.contract.text import from_json, to_json
from noeta_server.frameworks.adapter import Adapter, Options
from noeta_server.frameworks.openai_agents import internals, items, refusals
from noeta_server.frameworks.openai_agents.models import name_of
from noeta_server.frameworks.openai_agents.outputs import jsonable
from noeta_server.frameworks.openai_agents.runs import Runs, intercept_runs
from noeta_server.frameworks.openai_agents.scope import Scope, entered
from noeta_server.frameworks.openai_agents.servers import Servers
from noeta_server.sdk.framework import MessageRejected, Turn


class OpenAIAgents(Adapter):
    name = "openai-agents"

    def __init__(self, agent: Agent[Any], options: Options) -> None:
        super().__init__(options)
        if not isinstance(agent, Agent):
            self.refuse(f"a {type(agent).__name__}", "only an agents.Agent can be run")
        self._agent, self._servers, self._default_config = agent, Servers(), RunConfig()
        config, everyone = self._checked_config(), _reached(agent, through_tools=True)
        for each in everyone:
            refusals.check_agent(self, each)
        self._speakers = _by_name(_reached(agent, through_tools=False))
        tools = [tool for each in everyone for tool in each.tools if isinstance(tool, FunctionTool)]
        self.tool_names = list(dict.fromkeys(tool.name for tool in tools))
        self.has_other_tools = any(map(_may_meet_other_tools, everyone))
        self.code = [part for each in everyone for part in _code_of(each) if part is not None]
        self.model_name = ":".join(filter(None, name_of(config.model or agent.model or get_default_model())))
        self.description = agent.handoff_description or ""
        # Any of them may give the answer.
        first, *others = map(_output_type, self._speakers.values())
        self.output_type = first if all(each == first for each in others) else str

    def _checked_config(self) -> RunConfig:
        given = self.options.run_options
        for name in given:
            if name in ("context", "input", "starting_agent"):
                self.refuse(
                    f"run_options[{name!r}]", "Noeta sets it; give a context with deps= or make_deps="
                )
            if name not in inspect.signature(Runner.run).parameters:
                self.refuse(f"run_options[{name!r}]", "Runner.run takes no such argument")
        config = given.get("run_config") or self._default_config
        made: RunConfig = RunConfig(**config) if isinstance(config, dict) else config
        refusals.check_run(self, given, made)
        return made

    def connect(self) -> AbstractAsyncContextManager[object]:
        return self._servers.connected()

    async def run(self, turn: Turn) -> str:
        turn, context = await self.with_deps(turn)
        history: list[Any] = []
        speaker, runs = "", Runs(self, self._servers, self._default_config, turn.task_id)
        for saved in map(from_json, turn.history):
            history[saved["keep"] :], speaker = saved["items"], saved["agent"]
        intercept_runs()
        try:
            with entered(Scope(turn, runs)):
                result = await Runner.run(
                    self._speakers.get(speaker, self._agent),
                    [*history, items.user_item(turn.message)],  # type: ignore[list-item]
                    context=context,
                    **self.options.run_options,
                )
        except InputGuardrailTripwireTriggered as error:
            name = error.guardrail_result.guardrail.get_name()
            raise MessageRejected(f"it tripped the input guardrail {name!r}") from error
        # A hand-off's input filter may have rewritten the conversation.
        after = items.with_notes(result.to_input_list(mode="normalized"), runs.notes)
        last = runs.original(result.last_agent)
        pairs = enumerate(zip(history, after, strict=False))
        keep = next((at for at, (old, new) in pairs if old != new), min(len(history), len(after)))
        speaker = next((name for name, each in self._speakers.items() if each is last), last.name)
        await turn.save(to_json({"agent": speaker, "keep": keep, "items": jsonable(after[keep:])}))
        answer = result.final_output
        return answer if isinstance(answer, str) else to_json(jsonable(answer))


def _reached(start: Agent[Any], *, through_tools: bool) -> list[Agent[Any]]:
    found = [start]
    for agent in found:
        near = [each if isinstance(each, Agent) else internals.target_of(each) for each in agent.handoffs]
        for other in near + [internals.agent_of(tool) for tool in agent.tools if through_tools]:
            if other is not None and not any(other is each for each in found):
                found.append(other)
    return found


def _by_name(agents: list[Agent[Any]]) -> dict[str, Agent[Any]]:
    """The SDK lets agents share a name, as clones do."""
    seen, named = Counter[str](), {}
    for agent in agents:
        seen[agent.name] += 1
        named[agent.name if seen[agent.name] == 1 else f"{agent.name}#{seen[agent.name]}"] = agent
    return named


def _may_meet_other_tools(agent: Agent[Any]) -> bool:
    unknown = any(isinstance(each, Handoff) and internals.target_of(each) is None for each in agent.handoffs)
    return bool(unknown or agent.mcp_servers or agent.input_guardrails or agent.output_guardrails)


def _output_type(agent: Agent[Any]) -> Any:
    if isinstance(agent.output_type, AgentOutputSchemaBase):
        return getattr(agent.output_type, "output_type", str)
    return agent.output_type or str


def _code_of(agent: Agent[Any]) -> Iterator[Any]:
    yield from (agent.name, agent.instructions, agent.output_type and _output_type(agent))
    guardrails: list[Any] = [*agent.input_guardrails, *agent.output_guardrails]
    yield from (each.guardrail_function for each in guardrails)
    for tool in agent.tools:
        yield tool.name
        if isinstance(tool, FunctionTool):
            yield from (tool.description, to_json(tool.params_json_schema), tool.needs_approval or None)
            if internals.agent_of(tool) is None:
                yield getattr(tool, "__wrapped__", tool.on_invoke_tool)
