"""Which durable turn the running code is part of."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from agents import Agent

from noeta_server.frameworks.adapter import Adapter
from noeta_server.frameworks.notes import Notes
from noeta_server.sdk.framework import Turn


class Copies(Protocol):
    """Makes the durable forms of what a run is given."""

    adapter: Adapter
    notes: Notes
    loop: asyncio.AbstractEventLoop

    def agent(self, original: Agent[Any]) -> Agent[Any]: ...
    def options(self, options: dict[str, Any]) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Scope:
    turn: Turn
    runs: Copies
    # Runs of agents may go on side by side, so each has a lane.
    lane: str = ""
    # The SDK starts the runs here, in a fixed order. Users' code might start them in any.
    ordered: bool = True
    started: Counter[str] = field(default_factory=Counter)

    def within(self, name: str, *, ordered: bool = False) -> "Scope":
        return Scope(self.turn, self.runs, f"{self.lane}/{name}" if name else self.lane, ordered)


current: ContextVar[Scope] = ContextVar("openai_agents_scope")


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    token = current.set(scope)
    try:
        yield
    finally:
        current.reset(token)
