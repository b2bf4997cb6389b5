"""An agent's definition."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, cast, get_args

from noeta_server.kernel.task.config import split_model
from noeta_server.kernel.task.effects import Retry, check_retry
from noeta_server.sdk.model import Model
from noeta_server.sdk.names import Named, check_name
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.tool import Tool

OnEdit = Literal["keep", "update", "rerun", "pin"]


@dataclass(eq=False)
class Agent:
    """A model, a prompt and tools, under the name that clients create tasks for."""

    name: str
    # "anthropic:ID", "openai:ID", "openai-chat:ID" or a Model. A task's config may name another.
    # With a list, a call that fails for a passing cause falls back on the next.
    model: str | Model | Sequence[str | Model]
    _: KW_ONLY
    prompt: str = ""
    tools: Sequence[Tool] = ()
    plugins: Sequence[Plugin] = ()
    # Agents that this one may delegate to: hosted along with it or, given by name, by any runner.
    subagents: Sequence[Named | str] = ()
    # Tells other agents and people what this one is for.
    description: str = ""
    # A folder of NAME.md files that override prompts, read as each task starts. `prompt` is named "system".
    prompt_dir: str | Path | None = None
    # What an open task does when a deploy changes the agent; see docs/deploys.md.
    on_edit: OnEdit = "keep"
    # For model calls that fail for a passing cause.
    retry: Retry | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        check_retry(self.retry, f"agent {self.name!r}")
        self._check_models()
        for name in ("prompt", "description"):
            if not isinstance(value := getattr(self, name), str):
                raise TypeError(f"the {name} of agent {self.name!r} must be text, not {type(value).__name__}")
        self._check_members("plugins", Plugin, "a Plugin, such as MyPlugin()")
        self._check_members("subagents", Named | str, "an Agent, a workflow or a name")
        self._check_members("tools", object, "")
        if not isinstance(self.prompt_dir, str | PathLike | None):
            raise TypeError(f"the prompt_dir of agent {self.name!r} must be a path, not {self.prompt_dir!r}")
        if self.on_edit not in get_args(OnEdit):
            raise ValueError(f'on_edit must be "keep", "update", "rerun" or "pin", not {self.on_edit!r}')
        for each in self.tools:
            if not isinstance(each, Tool):
                name = getattr(each, "__name__", repr(each))
                raise TypeError(f"{name}, in the tools of agent {self.name!r}, needs the @tool decorator")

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

    def _check_members(self, field: str, kind: Any, wanted: str) -> None:
        members = getattr(self, field)
        if isinstance(members, str) or not isinstance(members, Collection):
            raise TypeError(
                f"the {field} of agent {self.name!r} must be a list, not {type(members).__name__}"
            )
        for each in members:
            if not isinstance(each, kind):
                raise TypeError(f"each of the {field} of agent {self.name!r} must be {wanted}, not {each!r}")

    def subagent_descriptions(self) -> dict[str, str]:
        return dict(
            (each, "") if isinstance(each, str) else (each.name, each.description) for each in self.subagents
        )
