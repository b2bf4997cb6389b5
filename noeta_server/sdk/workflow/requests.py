"""What a workflow's context asks of the runner."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from noeta_client import v1 as pb
from noeta_server.kernel.task.effects import Policy
from noeta_server.kernel.workflow.state import Key, key_of

# Set while a step's function runs.
idempotency_key: ContextVar[str] = ContextVar("idempotency_key")
secrets: ContextVar[Mapping[str, str]] = ContextVar("secrets")
# Counts from 1, and goes on counting in a retry of the run.
attempt: ContextVar[int] = ContextVar("attempt")
# Whether the try before this one was cut short, so that its outcome is unknown.
restarted: ContextVar[bool] = ContextVar("restarted")


@dataclass(eq=False)
class Request:
    """One call on the context. `opening` is the record that would open it, less what the runner adds."""

    opening: Any

    def keys(self, unnumbered: bool) -> list[Key]:
        """What it may be recorded under. `unnumbered` says that the log has calls with no numbers."""
        return [key_of(self.opening)]


@dataclass(eq=False)
class Wait(Request):
    """For a signal or an approval."""

    timeout: float | None


@dataclass(eq=False)
class WavePlan(Request):
    tasks: Sequence[pb.PlannedTask]


@dataclass(eq=False)
class Step(Request):
    function: Callable[[], Any]
    is_async: bool
    policy: Policy
    context: Context
    unbound_digests: Callable[[], list[str | None]]

    def keys(self, unnumbered: bool) -> list[Key]:
        start, keys = self.opening, [key_of(self.opening)]
        if not (start.step_key or unnumbered):
            return keys
        # A step that is given a key in flight is still the step that was recorded without one.
        digests = [start.step_key and start.digest, *(self.unbound_digests() if unnumbered else ())]
        return keys + [("step", start.name, digest) for digest in dict.fromkeys(digests) if digest]


class Engine(Protocol):
    @property
    def deps(self) -> object: ...
    async def call(self, request: Request) -> Any:
        """The call's result, from the log if it is there."""

    def notify(self, notice: pb.Event) -> None: ...


class OutcomeUnknown(Exception):
    """Raised by a built-in step that cannot tell whether an effect happened. The message is the cause."""


class ContinueAsNew(BaseException):
    """Ends the run. It is no Exception, so that `except Exception` lets it through."""

    def __init__(self, text: str) -> None:
        self.text = text
