"""Telling one version of an agent from another: the pins that its tasks record, and its own digest.

Neither depends on the order in which tools are listed, or on the order of a set, which differs between
processes.
"""

import copy
import hashlib
import inspect
import linecache
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json
from noeta_server.kernel.task import events
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.framework import framework_of
from noeta_server.sdk.functions import unwrap
from noeta_server.sdk.model import Model
from noeta_server.sdk.plugin import ChangingPlugin, Plugin
from noeta_server.sdk.tool import FunctionTool, Tool


class Pins:
    """What a task records of the model, tools and plugins that it runs with."""

    def __init__(self, name: str, model: Model, tools: Sequence[Tool], plugins: Sequence[Plugin]) -> None:
        specs = {tool.name: (tool.spec.description, _sorted_json(tool.spec.schema_json)) for tool in tools}
        own = pb.Pin(name=name, source="agent", version=_digest(to_json([model.name, sorted(specs.items())])))
        self.plugins = pb.Plugins(pins=[own, *map(_pin, plugins)])
        self.event = events.core(plugins=self.plugins)
        # Logs that 0.1.0 wrote hold a digest of the tools in the order in which they were listed.
        self._digests = own.version, _digest(to_json([model.name, [tool.spec for tool in tools]]))

    def same_model_and_tools(self, recorded: pb.Plugins) -> bool:
        return any(pin.source == "agent" and pin.version in self._digests for pin in recorded.pins)

    def match(self, recorded: pb.Plugins) -> bool:
        return recorded == self.plugins or (
            self.same_model_and_tools(recorded) and _plugins_in(recorded) == _plugins_in(self.plugins)
        )


def agent_version(
    agent: Agent, models: Sequence[Model], tools: Sequence[Tool], pins: Pins, prompts: dict[str, str]
) -> str:
    """The source counts, so that mending a tool or a plugin makes a version that blocked tasks will try."""
    settings = [
        (tool.name, sorted(tool.aliases), bool(tool.approval), tool.retry_safe, tool.read_only, tool.deferred)
        for tool in tools
    ]
    code: list[Any] = [
        unwrap(tool.function, (), {})[0] if isinstance(tool, FunctionTool) else type(tool) for tool in tools
    ]
    code += [base for each in (*agent.plugins, *models) for base in type(each).__mro__]
    code += filter(inspect.isfunction, (agent.prompt, agent.deps, *(tool.approval for tool in tools)))
    parts = [
        [model.name for model in models],
        agent.on_edit,
        sorted(prompts.items()),
        pins.plugins.pins[0].version,
        _plugins_in(pins.plugins),
        sorted(settings),
        sorted({_source(each) for each in code if not _is_builtin(each)}),
    ]
    if framework := framework_of(agent):
        # A function's prompt is often a constant beside it, so its whole module counts.
        texts = (
            each if isinstance(each, str) else _source(inspect.getmodule(each)) for each in framework.code
        )
        parts.append(sorted(set(texts)))
    if (schema := agent.output_schema()) is not None:
        parts.append([_sorted_json(to_json(schema)), _source(cast(Any, agent.output_type))])
    return _digest(to_json(parts))


def without_changes(plugin: Plugin) -> Plugin:
    """The plugin as it counts towards a version: without what it has learnt from another program."""
    if not isinstance(plugin, ChangingPlugin):
        return plugin
    bare = copy.copy(plugin)
    bare.tools, bare.instructions, bare.unavailable = (), "", ""
    return bare


def reducer_version(plugin: Plugin) -> str:
    """The module's text counts too, so that forgetting to raise `version` cannot revive a stale snapshot."""
    code = "".join(linecache.getlines(inspect.getsourcefile(plugin.reduce) or ""))
    return _digest(f"{_pin(plugin)}{code}")


def _pin(plugin: Plugin) -> pb.Pin:
    source = "builtin" if _is_builtin(type(plugin)) else "app"
    given = dict(plugin.arguments)
    if isinstance(plugin, ChangingPlugin) and plugin.instructions:
        given["instructions"] = plugin.instructions
    arguments = to_json(given) if given else ""
    return pb.Pin(name=plugin.name, source=source, version=plugin.version, arguments_json=arguments)


def _plugins_in(recorded: pb.Plugins) -> list[tuple[str, ...]]:
    pins = (pin for pin in recorded.pins if pin.source != "agent")
    return [(pin.name, pin.source, pin.version, _sorted_json(pin.arguments_json)) for pin in pins]


def _is_builtin(code: Any) -> bool:
    return str(code.__module__).startswith("noeta_server.")


@lru_cache(maxsize=1024)
def _source(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):
        # It is written in C, or was typed at a prompt.
        return ""


def _sorted_json(text: str) -> str:
    """Lists are sorted as well as objects, because a list may have been a set."""

    def ordered(value: object) -> object:
        if isinstance(value, dict):
            return {key: ordered(value[key]) for key in sorted(value)}
        return sorted(map(ordered, value), key=to_json) if isinstance(value, list) else value

    return to_json(ordered(from_json(text, None)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
