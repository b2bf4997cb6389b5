"""A workflow run while a runner holds it: the position of its replay, and what happens when that diverges."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from noeta_client import v1 as pb
from noeta_client.contract.text import clip, to_json
from noeta_server.kernel.workflow.state import NAME, Entry, Journal, Key
from noeta_server.runner.stops import CannotRun

if TYPE_CHECKING:
    from noeta_server.runner.log import ClaimedLog

# Inputs from outside may change once or twice under the same code; more is code that never repeats itself.
_MAX_DIVERGENCES = 3


class Nondeterministic(Exception):
    """The workflow diverges from its log on every replay."""


@dataclass
class Reply:
    """What the workflow's call returns, or raises."""

    value: Any = None
    error: Exception | None = None


class Command(Protocol):
    """One call on the context."""

    async def advance(self, run: "Run") -> Reply | pb.Waiting | None:
        """Take the call as far as it can go now. None asks to be called again, after the inbox is read."""


def record(**kind: Any) -> pb.Event:
    return pb.Event(extension_recorded=pb.ExtensionRecorded(workflow=pb.WorkflowRecord(**kind)))


def waiting(
    on: pb.WaitOn.ValueType, until: float | None, detail: object, ids: Iterable[str] = ()
) -> pb.Waiting:
    return pb.Waiting(on=on, ids=ids, until=until, detail_json=to_json(detail))


def deadline_of(opened: pb.SignalAwaited | pb.ApprovalAsked | pb.WavePlanned) -> float | None:
    return opened.deadline if opened.HasField("deadline") else None


class Run:
    def __init__(self, log: "ClaimedLog", version: str) -> None:
        self.log, self.version = log, version
        self.journal: Journal = log.state.history.plugins[NAME]
        # How many entries the workflow has been through.
        self.position = 0

    def stage(self, **kind: Any) -> None:
        self.log.stage((record(**kind),))

    def now(self) -> float:
        return self.log.link.now()

    def after(self, seconds: float | None) -> float | None:
        return None if seconds is None else self.now() + seconds

    def is_past(self, deadline: float | None) -> bool:
        return deadline is not None and deadline <= self.now()

    def entry(self, key: Key | None) -> Entry | None:
        """The entry for the call being made, or None if it is new. With no key, the workflow has ended."""
        entries = self.journal.entries
        if self.position < len(entries):
            if entries[self.position].key == key:
                return entries[self.position]
            self._invalidate(entries[self.position], key)
        return None

    def spare(self, key: Key) -> Entry | None:
        """The void entry that a new one with this key takes over."""
        return next(iter(self.journal.spare.get(key, ())), None)

    def open(self, **kind: Any) -> Entry:
        self.stage(**kind)
        return self.journal.entries[-1]

    def _invalidate(self, entry: Entry, key: Key | None) -> None:
        journal = self.journal
        if self.version != journal.versions[-1] and self.version in journal.versions:
            raise CannotRun(f"the run has moved from this runner's version of it to {journal.versions[-1]}")
        now = (
            "the end"
            if key is None
            else "the same with other input"
            if key[:2] == entry.key[:2]
            else _describe(key)
        )
        reason = f"call {self.position + 1} was {_describe(entry.key)}, and is now {now}"
        if journal.divergences[self.version, self.position] >= _MAX_DIVERGENCES:
            advice = "take time, randomness and I/O from ctx.now, ctx.random and ctx.step"
            raise Nondeterministic(f"every replay differs from the last: {reason}; {advice}")
        invalidated = pb.StreamInvalidated(
            from_seq=entry.seq, reason=reason, version=self.version, entry=self.position
        )
        self.stage(stream_invalidated=invalidated)


def _describe(key: Key) -> str:
    return f"{key[0]} {clip(key[1], 100)!r}" if key[1] else f"{key[0]}()"
