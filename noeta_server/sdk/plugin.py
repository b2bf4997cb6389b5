"""The interface that every plugin implements, built in or not."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from difflib import get_close_matches
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

from noeta_client import v1 as pb
from noeta_server.kernel.agent.reducers import Record
from noeta_server.sdk.context import TaskView
from noeta_server.sdk.task_info import TaskInfo
from noeta_server.sdk.tool import Tool, ToolOutput

HOOKS = (
    "offered",
    "on_start",
    "on_pickup",
    "on_input",
    "before_model",
    "before_tool",
    "after_tool",
    "on_answer",
)
_T = TypeVar("_T")
# A hook may be a def or an async def.
Hook: TypeAlias = _T | Awaitable[_T | None] | None


@dataclass(frozen=True)
class Allow:
    """Waive the tool's own need for approval. Another plugin's Deny or Ask still holds."""


@dataclass(frozen=True)
class Deny:
    reason: str

    def __post_init__(self) -> None:
        _check_type(self.reason, str, "the reason of Deny", "text")


@dataclass(frozen=True)
class Ask:
    """A person must approve the call. `show` is more for them to look at."""

    prompt: str
    show: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_type(self.prompt, str, "the prompt of Ask", "text")
        _check_type(self.show, Mapping, "the `show` of Ask", "a dict")


@dataclass(frozen=True)
class Rewrite:
    """Run the call with these arguments. Every other gate judges the rewritten call."""

    arguments: Mapping[str, Any]


def _check_type(value: object, kind: type, what: str, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be {wanted}, not {type(value).__name__}")


class Plugin:
    """Override what you need. One instance serves many tasks, so keep a task's state in records."""

    name: str
    version: str = "1"
    # Recorded in the task's pin, so it must hold no secret.
    arguments: Mapping[str, Any] = MappingProxyType({})
    # Whose records `reduce` sees besides the plugin's own: other plugins, "core" and "inbox".
    folds: Sequence[str] = ()
    tools: Sequence[Tool] = ()
    # Default texts by name, which files in Agent.prompt_dir override; see TaskView.prompt.
    prompts: Mapping[str, str] = MappingProxyType({})

    def __init_subclass__(cls, **options: Any) -> None:
        """A misspelt hook would never be called, and it may have been meant to deny something."""
        super().__init_subclass__(**options)
        for name, value in vars(cls).items():
            if name not in HOOKS and callable(value) and (near := get_close_matches(name, HOOKS, 1, 0.93)):
                raise TypeError(f"{cls.__name__}.{name} is not a hook; did you mean {near[0]}?")

    def connect(self) -> AbstractAsyncContextManager[object]:
        """Entered when a runner starts, before it reads `tools`, and left when it stops."""
        return nullcontext()

    def initial(self) -> Any:
        """The state of a new task. Only JSON-like states can be snapshotted."""
        return None

    def reduce(self, state: Any, record: Record) -> Any:
        """Return the state after a record. It runs again at every recovery, so it must be pure."""
        return state

    def offered(self, task: TaskInfo) -> Iterable[str]:
        """Deferred tools that this task gets without loading them. The answer must not change in its life."""
        return ()

    def on_start(self, view: TaskView) -> Hook[None]:
        """Once, before the task reads its first input."""
        return None

    def on_pickup(self, view: TaskView) -> Hook[None]:
        """Each time a runner claims a task that has started before."""
        return None

    def on_input(self, view: TaskView, item: pb.InboxItem) -> Hook[Deny]:
        """For each inbox item. Deny erases a person's message, and so does a failure."""
        return None

    def before_model(self, view: TaskView) -> Hook[None]:
        """Before each request is built. A failure fails the turn."""
        return None

    def before_tool(self, view: TaskView, call: pb.ToolUse) -> Hook[Allow | Deny | Ask | Rewrite]:
        """Judge a call, perhaps more than once. None has no opinion; a failure denies."""
        return None

    def after_tool(self, view: TaskView, call: pb.ToolUse, output: ToolOutput) -> Hook[ToolOutput]:
        """Return an output to use in place of the tool's. A failure withholds it from the model."""
        return None

    def on_answer(self, view: TaskView, answer: str) -> Hook[None]:
        """Before a turn closes with this answer. A failure fails the turn."""
        return None


class ChangingPlugin(Plugin):
    """A plugin whose tools belong to another program, and may change while a runner is up.

    It assigns `tools` and the attributes below whenever it learns of a change. Tasks record each change, but
    it makes no new version of the agent, since runners learn of it at different times.
    """

    # Added to the system prompt.
    instructions: str = ""
    # Why its tools are not known yet. The agent's tasks wait until this is empty.
    unavailable: str = ""
