"""What `decide` can ask of a runner, and what the runner tells it about a call."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_server.kernel.agent.state import ToolCall
from noeta_server.kernel.task.events import Results


class Verdict(msgspec.Struct):
    """What the tool's definition and the plugins' gates make of a call."""

    # As it would run, after any rewriting.
    use: pb.ToolUse
    read_only: bool = False
    retry_safe: bool = False
    # If set, the call does not run, and this is its result.
    refusal: str = ""
    # If set, a person must agree to this prompt first.
    ask: str = ""
    show: Mapping[str, Any] = {}
    # The request whose edited arguments were judged, if any. They are in `use` unless they were refused.
    edit_id: str = ""
    edit_refused: bool = False
    # The runner's own; the kernel does not look inside.
    arguments: Any = None


class Post(msgspec.Struct):
    """Commit these now. They go through the inbox so that the store settles any race with a person."""

    posts: Sequence[pb.NewPost]


class Vet(msgspec.Struct):
    """Find a verdict for this call, then decide again."""

    call: ToolCall


class StartTools(msgspec.Struct):
    """Commit a ToolStarted for each, then run them together."""

    verdicts: Sequence[Verdict]


class Resume(msgspec.Struct):
    """What a parked call waited for has come; make its result."""

    call: ToolCall


class AwaitRetry(msgspec.Struct):
    """A model call or a tool call has failed, and its next try is not due yet."""

    until: float


class CallModel(msgspec.Struct):
    """Commit a ModelCalled, then send the request."""


class RunFramework(msgspec.Struct):
    """Run another framework's loop, which makes the turn's model calls and tool calls."""


class HandOff(msgspec.Struct):
    """Give the task to this agent, and with it give the claim back."""

    agent: str


class Yield(msgspec.Struct):
    """Commit this Waiting or TaskEnded, and with it give the claim back."""

    event: pb.Event


# Results are added to the next append, and then the runner decides again.
Step = Results | AwaitRetry | Post | Vet | StartTools | Resume | CallModel | RunFramework | HandOff | Yield
