"""What a framework's code is waiting for. Only the driver acts on these, so that appends never overlap."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from noeta_server.runner.effects import Effect
from noeta_server.sdk.framework import Call, CallResult, FrameworkModel

# The key of the tool call that the running code is part of, and whether that call is a running effect.
enclosing: contextvars.ContextVar[tuple[str, bool]] = contextvars.ContextVar("enclosing", default=("", False))


@dataclass(eq=False)
class Request:
    key: str
    # Set once the log has what the framework needs, or is about to.
    done: asyncio.Future[None] = field(init=False)
    # Frameworks keep their run in context variables, so the work must see those of the code that asked.
    context: contextvars.Context = field(init=False, default_factory=contextvars.copy_context)
    # It comes from inside a running effect, which cannot be parked.
    nested: bool = field(init=False, default_factory=lambda: enclosing.get()[1])
    effect: Effect[Any] | None = field(init=False, default=None)
    # What its work raised. A replay has only a likeness of it.
    error: Exception | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.done = asyncio.get_running_loop().create_future()

    def settle(self) -> None:
        if not self.done.done():
            self.done.set_result(None)

    def adopt_context(self) -> None:
        for variable, value in self.context.items():
            variable.set(value)


@dataclass(eq=False)
class ForModel(Request):
    model: FrameworkModel
    handled: Mapping[str, CallResult]


@dataclass(eq=False)
class ForCall(Request):
    """With neither `work` nor `questions`, it is done once a person has decided, or once it has started."""

    call: Call
    prompt: str = ""
    work: Callable[[str], Awaitable[CallResult]] | None = None
    questions_json: str = ""


@dataclass(eq=False)
class ForOutage(Request):
    """A step failed for a passing cause. It is done when the step may be tried again."""

    cause: Exception
    recorded: bool = False
