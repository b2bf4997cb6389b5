"""Following the plugins of an agent whose tools change while a runner is up."""

import copy
import time
from collections.abc import Collection

from noeta_server.plugins.builtin import plugins_of
from noeta_server.programs.agent.definition import LoadedAgent
from noeta_server.programs.agent.versions import without_changes
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.plugin import ChangingPlugin
from noeta_server.startup import StartupError
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)
_MIN_WAIT_S, _MAX_WAIT_S = 1.0, 60.0


class ChangingAgent:
    def __init__(self, agent: Agent, subagent_names: Collection[str], deps: object) -> None:
        self._agent, self._subagent_names = agent, subagent_names
        self._plugins = [plugin for plugin in agent.plugins if isinstance(plugin, ChangingPlugin)]
        self._started_at = time.monotonic()
        # The version is that of the agent's own code, so it is the same on every runner.
        bare = copy.copy(agent)
        bare.plugins = [without_changes(plugin) for plugin in agent.plugins]
        self._seen = self._observe()
        self._loaded = LoadedAgent(bare, plugins_of(bare, subagent_names), deps).with_tools_of(
            plugins_of(agent, subagent_names)
        )
        self._loaded.info.tools[:] = dict.fromkeys(tool.name for _, tool in self._loaded.tools.values())

    def current(self) -> LoadedAgent:
        """It is the same object until something changes."""
        if (seen := self._observe()) != self._seen:
            self._seen = seen
            try:
                self._loaded = self._loaded.with_tools_of(plugins_of(self._agent, self._subagent_names))
            except StartupError as error:
                _log.warning("agent %r keeps the tools that it had: %s", self._agent.name, error)
        return self._loaded

    def wait_seconds(self) -> float:
        """How long a task waits for tools that are not known yet. It grows with the outage."""
        return min(max((time.monotonic() - self._started_at) / 2, _MIN_WAIT_S), _MAX_WAIT_S)

    def _observe(self) -> list[object]:
        return [(plugin.tools, plugin.instructions, plugin.unavailable) for plugin in self._plugins]
