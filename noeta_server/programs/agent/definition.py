"""An Agent as a runner holds it: plugins connected, tools indexed, opening records built once."""

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from noeta_client import v1 as pb
from noeta_client.contract.extensions import FRAMEWORK_EXTENSION
from noeta_client.contract.text import to_json
from noeta_server.kernel.agent.reducers import Folding, Reducer
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task import events
from noeta_server.kernel.task.errors import Failed
from noeta_server.models import Model, resolve_model
from noeta_server.programs.agent.prompts import read_overrides
from noeta_server.programs.agent.versions import Pins, agent_version, reducer_version
from noeta_server.runner import user_code
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.framework import framework_of
from noeta_server.sdk.plugin import HOOKS, ChangingPlugin, Plugin
from noeta_server.sdk.task_info import TaskInfo
from noeta_server.sdk.tool import Tool
from noeta_server.startup import StartupError
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)
_RESERVED = ("core", "inbox", "tools", "workflow", FRAMEWORK_EXTENSION)


class LoadedAgent:
    def __init__(self, agent: Agent, plugins: Sequence[Plugin], deps: object = None) -> None:
        self._own_tools = agent.tools
        check_unique(f"plugins of agent {agent.name!r}", [*_RESERVED, *(plugin.name for plugin in plugins)])
        self.name, self.retry, self.on_edit, self.deps = agent.name, agent.retry, agent.on_edit, deps
        self.framework = framework_of(agent)
        # A test clears this, since it cannot replace a framework's model.
        self.may_call_providers = True
        # The first is the agent's own, and the others are what it falls back on.
        models = [resolve_model(each) if isinstance(each, str) else each for each in agent.models()]
        # A model that is listed twice is tried once in each round.
        self.models = list({id(model): model for model in models}.values())
        # Finds the model that a task's config names.
        self.resolve_model: Callable[[str], Model] = resolve_model
        # By name and by alias, each with the name of the plugin that it records for.
        self.tools: dict[str, tuple[str, Tool]] = {}
        self._take_tools(plugins)
        self.plugin_names = {plugin.name for plugin in plugins}
        self.hooks = {hook: [plugin for plugin in plugins if _overrides(plugin, hook)] for hook in HOOKS}
        self.folding = Folding(_reducer(plugin) for plugin in plugins if _overrides(plugin, "reduce"))
        self.prompts = {name: text for plugin in plugins for name, text in plugin.prompts.items()}
        # A prompt that is a function is recorded later, by its plugin.
        self._own_prompt = {"system": agent.prompt} if isinstance(agent.prompt, str) else {}
        self.prompts |= self._own_prompt
        self.output_type = agent.output_type if (schema := agent.output_schema()) is not None else None
        self.output_schema_json = "" if schema is None else to_json(schema)
        self._prompts_event = events.core(prompts=pb.Prompts(texts=self._own_prompt))
        self._prompt_dir = Path(agent.prompt_dir).absolute() if agent.prompt_dir else None
        try:
            self.prompts_event()
        except ValueError as error:
            raise StartupError(f"agent {agent.name!r}: {error}") from None
        self.info = pb.AgentInfo(
            name=agent.name,
            version=agent_version(agent, self.models, self._listed, self.pins, self.prompts),
            description=agent.description,
            model=self.models[0].name,
            tools=self.framework.tool_names if self.framework else [tool.name for tool in self._listed],
            pinned=agent.on_edit == "pin",
        )

    def with_tools_of(self, plugins: Sequence[Plugin]) -> "LoadedAgent":
        """The same version of the agent, with the tools that its plugins have now."""
        newer = copy.copy(self)
        newer._take_tools(plugins)
        return newer

    def _take_tools(self, plugins: Sequence[Plugin]) -> None:
        owned = [("tools", tool) for tool in self._own_tools]
        owned += [(plugin.name, tool) for plugin in plugins for tool in plugin.tools]
        named = [(name, (owner, tool)) for owner, tool in owned for name in (tool.name, *tool.aliases)]
        check_unique(f"tools of agent {self.name!r}", [name for name, _ in named])
        self._listed = [tool for _, tool in owned]
        # A tool that was withdrawn is no longer offered, but calls that are open can still reach it.
        self.tools = self.tools | dict(named)
        self._specs = self._select(())
        self.pins = Pins(self.name, self.models[0], self._listed, plugins)
        changing = [plugin for plugin in plugins if isinstance(plugin, ChangingPlugin)]
        self.instructions = [plugin.instructions for plugin in changing if plugin.instructions]
        self.unavailable = "; ".join(plugin.unavailable for plugin in changing if plugin.unavailable)

    def prompts_event(self) -> pb.Event:
        """The prompts of a task that starts now. Raises ValueError for an unreadable override."""
        if self._prompt_dir is None:
            return self._prompts_event
        texts = self._own_prompt | read_overrides(self._prompt_dir, self.prompts)
        return events.core(prompts=pb.Prompts(texts=texts))

    def under_its_name(self, use: pb.ToolUse) -> pb.ToolUse:
        """Hooks are shown a tool's present name, so that calling it by an alias gets round no gate."""
        name = self.tools[use.name][1].name if use.name in self.tools else use.name
        return use if name == use.name else pb.ToolUse(id=use.id, name=name, input_json=use.input_json)

    def specs(self, task: AgentState) -> tuple[ToolSpec, ...]:
        loaded = task.history.loaded
        for plugin in self.hooks["offered"]:
            try:
                loaded = loaded.union(user_code.call(_offered, plugin, task))
            except Failed as failure:
                # The model can still load those tools for itself.
                _log.warning(
                    "%s.offered failed in task %s", plugin.name, task.task_id, exc_info=failure.error
                )
        return self._select(loaded) if loaded else self._specs

    def _select(self, loaded: Collection[str]) -> tuple[ToolSpec, ...]:
        names = {self.tools[name][1].name for name in loaded if name in self.tools}
        return tuple(tool.spec for tool in self._listed if not tool.deferred or tool.name in names)


def _offered(plugin: Plugin, task: AgentState) -> set[str]:
    return set(plugin.offered(TaskInfo.of(task)))


def check_unique(what: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise StartupError(f"the name {name!r} is taken twice among the {what}; rename one")
        seen.add(name)


def _overrides(plugin: Plugin, method: str) -> bool:
    return getattr(getattr(plugin, method), "__func__", None) is not getattr(Plugin, method)


def _reducer(plugin: Plugin) -> Reducer:
    return Reducer(plugin.name, tuple(plugin.folds), plugin.initial, plugin.reduce, reducer_version(plugin))
