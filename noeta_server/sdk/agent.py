"""An agent's definition."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, Generic, Literal, cast, get_args

from typing_extensions import TypeVar

from noeta_client.typed.reader import read_answer, reader_of
from noeta_server.kernel.task.config import split_model
from noeta_server.kernel.task.effects import Retry, check_retry
from noeta_server.sdk import values
from noeta_server.sdk.context import TaskView
from noeta_server.sdk.model import Model
from noeta_server.sdk.names import Named, check_name
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.tool import MethodTool, Tool

PromptFunction = Callable[[TaskView], str | Awaitable[str]]
Output = TypeVar("Output", default=Any)
OnEdit = Literal["keep", "update", "rerun", "pin"]


@dataclass(eq=False)
class Agent(Generic[Output]):
    """A model, a prompt and tools, under the name that clients create tasks for."""

    name: str
    # A name such as "anthropic:ID" or "bedrock:ID", or a Model. A task's config may name another.
    # With a list, a call that fails for a passing cause falls back on the next.
    model: str | Model | Sequence[str | Model]
    _: KW_ONLY
    # A function is given a view of the task, and is called once for each turn.
    prompt: str | PromptFunction = ""
    tools: Sequence[Tool] = ()
    plugins: Sequence[Plugin] = ()
    # Agents that this one may delegate to: hosted along with it or, given by name, by any runner.
    subagents: Sequence[Named | str] = ()
    # Agents that this one may pass its task to, given in the same way.
    handoffs: Sequence["Agent | str"] = ()
    # Makes `ctx.deps`, once for each runner: a generator function, a context manager, or the value itself.
    deps: object = None
    # Tells other agents and people what this one is for.
    description: str = ""
    # A folder of NAME.md files that override prompts, read as each task starts. `prompt` is named "system".
    prompt_dir: str | Path | None = None
    # What an open task does when a deploy changes the agent; see docs/agents.md.
    on_edit: OnEdit = "keep"
    # For model calls that fail for a passing cause.
    retry: Retry | None = None
    # The type that each answer must be, as JSON; see docs/types.md.
    output_type: type[Output] | UnionType | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        check_retry(self.retry, f"agent {self.name!r}")
        self._check_models()
        self._check_prompt()
        if not isinstance(self.description, str):
            kind = type(self.description).__name__
            raise TypeError(f"the description of agent {self.name!r} must be text, not {kind}")
        self._check_members("handoffs", Agent | str, "an Agent or a name")
        self._check_members("plugins", Plugin, "a Plugin, such as MyPlugin()")
        self._check_members("subagents", Named | str, "an Agent, a workflow or a name")
        self._check_members("tools", object, "")
        if not isinstance(self.prompt_dir, str | PathLike | None):
            raise TypeError(f"the prompt_dir of agent {self.name!r} must be a path, not {self.prompt_dir!r}")
        if self.on_edit not in get_args(OnEdit):
            raise ValueError(f'on_edit must be "keep", "update", "rerun" or "pin", not {self.on_edit!r}')
        self.output_schema()
        for each in self.tools:
            if isinstance(each, MethodTool):
                raise TypeError(
                    f"the tool {each.name} is a method: give agent {self.name!r} that of an instance"
                )
            if not isinstance(each, Tool):
                name = getattr(each, "__name__", repr(each))
                raise TypeError(f"{name}, in the tools of agent {self.name!r}, needs the @tool decorator")

    def output_schema(self) -> dict[str, Any] | None:
        """The JSON Schema of `output_type`, or None if the answer is plain text."""
        if self.output_type in (None, str):
            return None
        try:
            if isinstance(self.output_type, str | dict | list):
                raise TypeError(f"it must be a type, not {self.output_type!r}")
            return reader_of(self.output_type).schema()
        except TypeError as error:
            raise TypeError(f"the output_type of agent {self.name!r} cannot be used: {error}") from None

    def write_input(self, input: object) -> str:
        return values.as_text(input)

    def read_answer(self, answer: str) -> Output:
        return cast(Output, read_answer(answer, self.output_type or str))

    def models(self) -> list[str | Model]:
        return list(self.model) if isinstance(self.model, list | tuple) else [cast(str | Model, self.model)]

    def _check_models(self) -> None:
        if not self.models():
            raise ValueError(f"the list of models of agent {self.name!r} is empty")
        for each in self.models():
            if isinstance(each, str):
                split_model(each)
            elif not isinstance(each, Model):
                raise TypeError(f"the model of agent {self.name!r} must be a name or a Model, not {each!r}")

    def _check_prompt(self) -> None:
        if isinstance(self.prompt, str):
            return
        try:
            inspect.signature(self.prompt).bind(None)
        except (TypeError, ValueError):
            raise TypeError(
                f"the prompt of agent {self.name!r} must be text, or a function of one parameter such as "
                f"`lambda ctx: ...`, not {self.prompt!r}"
            ) from None

    def _check_members(self, field: str, kind: Any, wanted: str) -> None:
        members = getattr(self, field)
        if isinstance(members, str) or not isinstance(members, Collection):
            raise TypeError(
                f"the {field} of agent {self.name!r} must be a list, not {type(members).__name__}"
            )
        for each in members:
            if not isinstance(each, kind):
                raise TypeError(f"each of the {field} of agent {self.name!r} must be {wanted}, not {each!r}")


def descriptions(agents: Sequence[Named | str]) -> dict[str, str]:
    return dict((each, "") if isinstance(each, str) else (each.name, each.description) for each in agents)
