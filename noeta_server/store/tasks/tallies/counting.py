"""What each event adds to a task's tallies, whether it is being appended or is read from a stored log."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from noeta_client import v1 as pb
from noeta_server.kernel.task.usage import Meter

# The kinds of event that can change a `Counter`.
COUNTED = frozenset({"model_called", "model_replied", "extension_recorded", "waiting", "task_ended"})
_LATEST = 2.0**53


class Tally(msgspec.Struct, array_like=True, gc=False):
    """Some of what one task did in one minute, as one agent, with at most one model and one claim."""

    minute: int
    agent: str
    model: bytes | None = None
    # How long the task had been ready when it was claimed. This is counted at the claim, and not from events.
    wait: float | None = None
    # These five are as in Activity.
    tasks_done: int = 0
    tasks_failed: int = 0
    tasks_cancelled: int = 0
    turns_done: int = 0
    turns_failed: int = 0
    # These six are as in Usage. They are floats, so that a provider's absurd figure cannot overflow a sum.
    uncached: float = 0.0
    cache_read: float = 0.0
    cache_write: float = 0.0
    output: float = 0.0
    list_nano_usd: float = 0.0
    listed_tokens: float = 0.0


OUTCOMES, USAGE = Tally.__struct_fields__[4:9], Tally.__struct_fields__[9:]


class Counter(msgspec.Struct, array_like=True, gc=False):
    """Follows one log. A task's row keeps it between appends."""

    # The model of the newest ModelCalled.
    called: str = ""
    # How the turn will count if the task now waits for a message. A task may log that wait many times over.
    turn: Literal["done", "failed"] | None = None
    # The tally that is being added to.
    open: Tally | None = None

    def count(self, kind: str, event: pb.Event, agent: str, at: float, closed: list[Tally]) -> None:
        """Add to `closed` any tally that this event is too late for, or has another model or agent than."""
        if kind == "model_called":
            self.called = event.model_called.model
        elif kind == "waiting":
            if self.turn and event.waiting.on == pb.WAIT_ON_INPUT:
                tally = self.tally_for(agent, at, closed)
                tally.turns_done += self.turn == "done"
                tally.turns_failed += self.turn == "failed"
                self.turn = None
        elif kind == "task_ended":
            if not event.task_ended.continued_as:
                tally, status = self.tally_for(agent, at, closed), event.task_ended.status
                tally.tasks_done += status == pb.TASK_STATUS_DONE
                tally.tasks_failed += status == pb.TASK_STATUS_FAILED
                tally.tasks_cancelled += status == pb.TASK_STATUS_CANCELLED
            self.called, self.turn = "", None
        elif kind == "model_replied":
            self.turn, response = "done", event.model_replied.response
            self._spend(self.called or response.model, response.usage, agent, at, closed)
        elif record := event.extension_recorded.core.WhichOneof("kind"):
            self.turn = _TURN_AFTER.get(record, self.turn)
            if billed := Meter(self.called).read(event):
                self._spend(*billed, agent, at, closed)

    def _spend(self, model: str, usage: pb.Usage, agent: str, at: float, closed: list[Tally]) -> None:
        name = model.encode()
        if self.open is not None and self.open.model not in (name, None):
            self.close(closed)
        tally = self.tally_for(agent, at, closed)
        tally.model = name
        tally.uncached += usage.uncached
        tally.cache_read += usage.cache_read
        tally.cache_write += usage.cache_write
        tally.output += usage.output
        tally.list_nano_usd += usage.list_nano_usd
        tally.listed_tokens += usage.listed_tokens

    def tally_for(self, agent: str, at: float, closed: list[Tally]) -> Tally:
        tally, minute = self.open, int(at // 60)
        if tally is None or tally.minute != minute or tally.agent != agent:
            self.close(closed)
            tally = self.open = Tally(minute, agent)
        return tally

    def close(self, closed: list[Tally]) -> None:
        if self.open is not None:
            closed.append(self.open)
            self.open = None


_TURN_AFTER: dict[str, Literal["done", "failed"] | None] = {
    "turn_done": "done",
    "turn_failed": "failed",
    "turn_stopped": None,
}


class LogCount:
    """The tallies that a log gives, when it is read from its start."""

    def __init__(self) -> None:
        self.seq = 0
        self._agent = ""
        self._counter = Counter()
        self._closed: list[Tally] = []

    def read(self, events: Iterable[pb.Recorded]) -> None:
        for recorded in events:
            event, self.seq = recorded.event, recorded.seq
            kind = event.WhichOneof("type")
            if kind == "task_created":
                self._agent = event.task_created.agent
            elif kind is not None and kind in COUNTED:
                # A damaged log may have any number for a time, and not all of those have a minute.
                at = recorded.at if 0 <= recorded.at < _LATEST else 0.0
                self._counter.count(kind, event, self._agent, at, self._closed)
                self._agent = event.extension_recorded.core.handed_off.agent or self._agent

    @property
    def tallies(self) -> list[Tally]:
        return [*self._closed, *filter(None, [self._counter.open])]

    @property
    def counter(self) -> Counter:
        """What goes on counting once all of `tallies` are stored."""
        return Counter(self._counter.called, self._counter.turn)
