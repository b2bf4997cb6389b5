"""An Agent as a runner holds it: plugins connected, tools indexed, opening records built once."""

import hashlib
import inspect
import linecache
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from noeta_client import v1 as pb
from noeta_client.contract.text import to_json
from noeta_server.kernel.agent.reducers import Folding, Reducer
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task import events
from noeta_server.kernel.task.errors import Failed
from noeta_server.models import resolve_model
from noeta_server.programs.agent.prompts import read_overrides
from noeta_server.runner import user_code
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.plugin import HOOKS, Plugin
from noeta_server.sdk.task_info import TaskInfo
from noeta_server.sdk.tool import Tool
from noeta_server.startup import StartupError
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)
_RESERVED = ("core", "inbox", "tools", "workflow")


class LoadedAgent:
    def __init__(self, agent: Agent, plugins: Sequence[Plugin]) -> None:
        owned = [("tools", tool) for tool in agent.tools] + [
            (p.name, tool) for p in plugins for tool in p.tools
        ]
        check_unique(f"tools of agent {agent.name!r}", [tool.name for _, tool in owned])
        check_unique(f"plugins of agent {agent.name!r}", [*_RESERVED, *(plugin.name for plugin in plugins)])
        self.model = resolve_model(agent.model) if isinstance(agent.model, str) else agent.model
        # Each with the name of the plugin that it records for.
        self.tools: dict[str, tuple[str, Tool]] = {tool.name: (owner, tool) for owner, tool in owned}
        self.retry = agent.retry
        self.reruns = agent.on_edit == "rerun"
        self.plugin_names = {plugin.name for plugin in plugins}
        self.hooks = {hook: [plugin for plugin in plugins if _overrides(plugin, hook)] for hook in HOOKS}
        self.folding = Folding(_reducer(plugin) for plugin in plugins if _overrides(plugin, "reduce"))
        self.prompts = {name: text for plugin in plugins for name, text in plugin.prompts.items()}
        self.prompts["system"] = agent.prompt
        self._specs = self._select(())
        own = _digest(to_json([self.model.name, [tool.spec for _, tool in owned]]))
        self.pins = pb.Plugins(
            pins=[pb.Pin(name=agent.name, source="agent", version=own), *map(_pin, plugins)]
        )
        self.pins_event = events.core(plugins=self.pins)
        self._prompts_event = events.core(prompts=pb.Prompts(texts={"system": agent.prompt}))
        self._prompt_dir = Path(agent.prompt_dir).absolute() if agent.prompt_dir else None
        try:
            self.prompts_event()
        except ValueError as error:
            raise StartupError(f"agent {agent.name!r}: {error}") from None
        self.info = pb.AgentInfo(
            name=agent.name,
            version=_digest(to_json(self.prompts) + str(self.pins)),
            description=agent.description,
            model=self.model.name,
            tools=self.tools,
        )

    def prompts_event(self) -> pb.Event:
        """What a task that starts now keeps for life. Raises ValueError for an unreadable override."""
        if self._prompt_dir is None:
            return self._prompts_event
        texts = {"system": self.prompts["system"]} | read_overrides(self._prompt_dir, self.prompts)
        return events.core(prompts=pb.Prompts(texts=texts))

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
        return tuple(tool.spec for _, tool in self.tools.values() if not tool.deferred or tool.name in loaded)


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


def _pin(plugin: Plugin) -> pb.Pin:
    source = "builtin" if type(plugin).__module__.startswith("noeta_server.") else "app"
    arguments = to_json(dict(plugin.arguments)) if plugin.arguments else ""
    return pb.Pin(name=plugin.name, source=source, version=plugin.version, arguments_json=arguments)


def _reducer(plugin: Plugin) -> Reducer:
    # The module's text counts too, so that forgetting to raise `version` cannot revive a stale snapshot.
    path = inspect.getsourcefile(plugin.reduce)
    code = "".join(linecache.getlines(path or ""))
    return Reducer(
        plugin.name, tuple(plugin.folds), plugin.initial, plugin.reduce, _digest(f"{_pin(plugin)}{code}")
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
