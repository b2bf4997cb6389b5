"""What the adapters share: their options, and the refusal of what cannot be made durable."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NoReturn, cast

from noeta_server.frameworks.writes import KeepingWrites
from noeta_server.sdk.framework import Framework, Turn


@dataclass(frozen=True)
class TurnContext:
    """What `make_deps` is given."""

    task_id: str
    # These two came with the message that is being answered.
    context: Mapping[str, Any]
    secrets: Mapping[str, str]
    # What `deps=` made when the runner started.
    deps: Any


@dataclass(frozen=True)
class Options:
    """The arguments of `durable` that concern an adapter."""

    name: str
    retry_safe: Collection[str] = ()
    read_only: Collection[str] = ()
    approval: Collection[str] = ()
    make_deps: Callable[[TurnContext], Any] | None = None
    # Passed on to the framework's own call that runs an agent.
    run_options: Mapping[str, Any] = field(default_factory=dict)


class Adapter(Framework):
    """A subclass looks the agent over in its constructor, and sets the attributes below and `Framework`'s."""

    # The model that the agent starts with, as "provider:id".
    model_name: str = ""
    description: str = ""
    # What a workflow that runs the agent reads its answer as.
    output_type: Any = str
    # True if a run may meet tools that are not in `tool_names`, such as those of an MCP server.
    has_other_tools: bool = False

    def __init__(self, options: Options) -> None:
        self.options = options
        self.retry_safe, self.read_only, self.approval = self._named().values()
        self.arguments = {option: sorted(names) for option, names in self._named().items() if names}

    def refuse(self, what: str, why: str) -> NoReturn:
        raise ValueError(f"agent {self.options.name!r} cannot be made durable with {what}: {why}")

    def check_tool_names(self) -> None:
        """A misspelt name in `approval` would let a call run that was meant to wait for a person."""
        for option, names in self._named().items():
            for name in sorted(names - set(self.tool_names)):
                near = get_close_matches(name.lower(), self.tool_names, 1, 0.9)
                if near or not self.has_other_tools:
                    known = ", ".join(near or sorted(self.tool_names)) or "none"
                    raise ValueError(
                        f"{option}= names {name!r}, which is no tool of agent {self.options.name!r}; "
                        + (f"did you mean {known}?" if near else f"it has {known}")
                    )

    async def with_deps(self, turn: Turn) -> tuple[Turn, Any]:
        """The turn to run with, and the framework's dependencies or context for this run."""
        if self.options.make_deps is None:
            return turn, turn.deps
        made = self.options.make_deps(TurnContext(turn.task_id, turn.context, turn.secrets, turn.deps))
        deps = await made if inspect.isawaitable(made) else made
        return cast(Turn, KeepingWrites(turn, deps)), deps

    def _named(self) -> dict[str, frozenset[str]]:
        return {
            name: frozenset(getattr(self.options, name)) for name in ("retry_safe", "read_only", "approval")
        }
