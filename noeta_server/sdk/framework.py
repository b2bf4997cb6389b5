"""What an adapter for another agent framework is written against.

The framework's own loop runs each turn, and asks a `Turn` for every model call and tool call. After a crash
or a wait, the loop is run again from the start of the turn and is given the recorded results. Each request
has a key, made of its kind, its name, its `lane` and a count. So requests of one name that may run side by
side need lanes of their own. Requests made from inside a tool are in that call's lane already.

Values cross as text in the framework's own form, usually JSON. They are returned as they were recorded,
without secrets, so a first run and a replay see the same.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from noeta_client import v1 as pb
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.model import Model
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.secrets import Secrets

# The key that is the same on every start of the running tool call.
tool_call_key: ContextVar[str] = ContextVar("tool_call_key")


class FrameworkModel(Model):
    """One request of the framework's to its own model, so `complete` ignores the request that it is given.

    A ModelError of a passing cause parks the task. For any other, the framework is given its `__cause__`.
    """

    # `complete` sets this to the reply in the framework's own form.
    data: str = ""

    @property
    def is_remote(self) -> bool:
        """Whether the request is known to leave this machine."""
        return False

    @abstractmethod
    def input_tokens(self) -> int:
        """About how many the request holds. It is asked only under a limit, or if the reply has no usage."""


class MessageRejected(Exception):
    """`Framework.run` raises it if the agent refuses `turn.message`. Later turns are not given it."""


class CannotReplay(Exception):
    """`Framework.run` raises it if this code cannot go on from `turn.saved`. The task is then blocked."""


class Call(NamedTuple):
    """A tool call. `id` is the one in the model's reply, and is empty if no model asked for the call."""

    id: str
    name: str
    input_json: str
    lane: str = ""


class CallResult(NamedTuple):
    # What the log shows.
    text: str
    is_error: bool = False
    # None if the tool did not give the result, as after a denial or a crash. The model is then told `text`.
    data: str | None = None
    # What a reviewer changed or said. The model must be shown it with the result.
    note: str = ""


class Decision(NamedTuple):
    allowed: bool
    # The arguments to run with, if the reviewer changed them.
    edited_json: str = ""
    # What to tell the model of a denial.
    message: str = ""


class Turn(Protocol):
    """Its methods may be called from any task on the runner's loop. If the task parks, they never return."""

    @property
    def task_id(self) -> str: ...
    @property
    def context(self) -> dict[str, Any]: ...
    @property
    def secrets(self) -> Secrets: ...
    @property
    def deps(self) -> Any: ...

    # What has been said since the last answer, as blocks of text, images and PDFs with their bytes.
    message: pb.Message
    # What earlier turns saved, and what this one had saved before it was replayed. Both are oldest first.
    history: Sequence[str]
    saved: Sequence[str]

    async def save(self, data: str) -> None:
        """Keep a value for later turns. It is dropped if this turn never gives an answer."""

    async def model(
        self, model: FrameworkModel, lane: str = "", handled: Mapping[str, CallResult] | None = None
    ) -> str:
        """Return the reply's `data`.

        `handled` has the newest results in the request, by call id. They close the calls that the framework
        dealt with itself, such as a hand-off or one with invalid arguments.
        """

    async def tool(
        self, call: Call, work: Callable[[str], Awaitable[CallResult]], *, delegates: bool = False
    ) -> CallResult:
        """Run `work` on the call's arguments, which a reviewer may have edited. What it raises is raised.

        A tool that `delegates` has no effect but the calls that it makes through this turn. It is replayed.
        """

    async def approve(self, call: Call, prompt: str = "") -> Decision:
        """Ask a person about a call that is to be given to `tool` afterwards."""

    async def ask(self, call: Call, questions: Sequence[object]) -> dict[str, Any] | None:
        """Put questions to a person, as `ToolContext.ask` does. Return the answers by id, or None."""

    async def step(self, name: str, work: Callable[[], Awaitable[str]], lane: str = "") -> str:
        """Record the result of work that is safe to repeat. A transient ModelError parks the task."""


class Framework(Plugin, ABC):
    """An agent that has one of these among its plugins is run by it, and not by Noeta's own loop."""

    # The names of the tools that may be run again after a crash, and of those that need approval.
    retry_safe: Collection[str] = ()
    read_only: Collection[str] = ()
    approval: Collection[str] = ()
    # The tools that are known before any run, for `noeta agents`.
    tool_names: Sequence[str] = ()
    # Prompts, functions and classes. A change to any of them makes a new version of the agent.
    code: Sequence[Any] = ()

    @abstractmethod
    async def run(self, turn: Turn) -> str:
        """Return the turn's answer."""


def framework_of(agent: Agent) -> Framework | None:
    return next((each for each in agent.plugins if isinstance(each, Framework)), None)


def loaded_class(module: str, qualname: str) -> Any:
    """The class that a record names, or None. Nothing is imported, so a log cannot make code run."""
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    return found
