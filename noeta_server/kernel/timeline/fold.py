"""Giving each instant of a task's life to one kind of time. An event costs the same at any length of log."""

import enum
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import groupby
from operator import attrgetter

from noeta_client import v1 as pb
from noeta_server.kernel.task.usage import DROPPED_REPLY
from noeta_server.kernel.timeline.calls import OpenCalls
from noeta_server.kernel.timeline.spans import Books, Span
from noeta_server.kernel.timeline.waits import Wait, wait_of

# No time lies further from a task's creation, so that every length is exact as a JSON number.
_NEVER = 2**53


class Claim(enum.Enum):
    """Who has the task. Each value is what its time is, when it has no open call and no wait."""

    NONE = Wait(pb.TIME_KIND_QUEUE)
    HELD = Wait(pb.TIME_KIND_RUNNER)
    LOST = Wait(pb.TIME_KIND_OUTAGE)


class Timeline:
    """Takes one task's own log, in order. A fork needs nothing from its source."""

    def __init__(self) -> None:
        self.seq = 0
        self.ended = False
        self.claim = Claim.NONE
        self._created_at = 0.0
        self._calls = OpenCalls(Books())
        # What the task waits for, and when that wait ends by itself.
        self._wait: Wait | None = None
        self._wait_until = _NEVER
        # When the next try of a failed call is due.
        self._retry_at = 0
        # The newest span that is not a call, while it is open, and what it is.
        self._stretch: Span | None = None
        self._stretch_of: Wait | None = None
        # Until the log has had a transition, claims must be inferred from its events.
        self._has_transitions = False

    @property
    def span_count(self) -> int:
        return len(self._calls.books.spans)

    def feed(self, events: Iterable[pb.Recorded]) -> None:
        for at, group in groupby(events, attrgetter("at")):
            append = list(group)
            if not self.seq:
                self._created_at = at
            self._reach(self._ms(at), append)
            for recorded in append:
                if recorded is not append[0]:
                    self._move_through(recorded.transitions, self._calls.books.now)
                self._apply(recorded.event)
            self.seq = append[-1].seq

    def report(
        self, now: float, since: Sequence[pb.Transition] = (), *, held: bool, spans: int = 0, through: int = 0
    ) -> pb.GetTimelineResponse:
        """The timeline up to `now`, or to the task's end. This changes nothing.

        `since` is what has happened after the last event, and `held` whether a runner has the task.
        """
        final = self
        if not self.ended:
            final = copy(self)
            final._stretch = copy(self._stretch)
            final._calls = self._calls.fork(filter(None, [final._stretch]))
            if final._wait and not (held or since):
                final._calls.close_all()
            final._move_through(since, end := self._ms(now))
            final._advance(end)
        response = final._calls.books.report(spans, through)
        response.created_at, response.ended = self._created_at, self.ended
        return response

    def _ms(self, at: float) -> int:
        ms = (at - self._created_at) * 1000
        return round(min(ms, _NEVER)) if ms > 0 else 0

    def _reach(self, at: int, append: Sequence[pb.Recorded]) -> None:
        """Account for the time before an append."""
        if transitions := append[0].transitions:
            self._move_through(transitions, at)
        elif self._has_transitions:
            # Nobody has claimed the task since its last event, so its runner kept it through any wait.
            self.claim = Claim.HELD
        elif self.seq:
            self._infer([recorded.event for recorded in append])
        if self._wait and not transitions:
            self._end_wait_on_input(append)
        self._advance(at)

    def _infer(self, append: Sequence[pb.Event]) -> None:
        spent = append[0].extension_recorded.core.spent
        if self._calls.were_cut_short(append):
            self._lose_claim()
        elif spent.model and spent.purpose != DROPPED_REPLY and self.claim is Claim.HELD:
            self._calls.open_aside(spent.model)

    def _end_wait_on_input(self, append: Sequence[pb.Recorded]) -> None:
        blocked = self._wait is not None and self._wait.kind == pb.TIME_KIND_BLOCKED
        for recorded in append:
            for item in recorded.event.input_taken.items:
                if not blocked or item.body.WhichOneof("kind") in ("resume", "cancel"):
                    self._wait_until = min(self._wait_until, self._ms(item.at))

    def _move_through(self, transitions: Iterable[pb.Transition], limit: int) -> None:
        for transition in transitions:
            self._has_transitions, kind = True, transition.kind
            unclaimed = kind in (pb.TRANSITION_KIND_READY, pb.TRANSITION_KIND_CLAIMED)
            if unclaimed and self._wait and self._wait.kind != pb.TIME_KIND_LIMIT:
                # It gave its claim back to wait, so any call that looked open had ended with no record.
                self._calls.close_all()
                self.claim = Claim.NONE
            self._advance(min(self._ms(transition.at), limit))
            self._calls.close_aside()
            if unclaimed:
                self._calls.close_all()
                self._wait = None
                if kind == pb.TRANSITION_KIND_CLAIMED:
                    self.claim = Claim.HELD
                elif self.claim is not Claim.LOST:
                    self.claim = Claim.NONE
            elif kind == pb.TRANSITION_KIND_LOST:
                self._lose_claim()
            elif kind == pb.TRANSITION_KIND_IN_LINE:
                self._wait, self._wait_until = Wait(pb.TIME_KIND_LIMIT, transition.name), _NEVER
                if self.claim is Claim.LOST:
                    self.claim = Claim.NONE
            elif kind == pb.TRANSITION_KIND_SIDE_CALL:
                self._wait, self.claim = None, Claim.HELD
                self._calls.open_aside(transition.name)

    def _lose_claim(self) -> None:
        self._calls.close_all()
        self.claim, self._wait = Claim.LOST, None

    def _apply(self, event: pb.Event) -> None:
        kind, calls = event.WhichOneof("type"), self._calls
        self.claim, self._wait = Claim.HELD, None
        calls.close_aside()
        calls.apply(kind, event)
        if kind == "extension_recorded":
            core = event.extension_recorded.core
            if core.HasField("retry"):
                due = self._ms(core.retry.until) or calls.books.now + self._ms_of(core.retry.delay)
                self._retry_at = max(self._retry_at, due)
            elif core.HasField("handed_off"):
                self.claim = Claim.NONE
        elif kind == "model_called":
            self._retry_at = 0
        elif kind == "waiting":
            self._begin_wait(event.waiting)
        elif kind == "task_created":
            self.claim = Claim.NONE
            if not event.task_created.history_from:
                self._wait = Wait(pb.TIME_KIND_IDLE)
        elif kind == "task_ended":
            calls.close_all()
            self._end_stretch()
            self.ended = True

    def _ms_of(self, seconds: float) -> int:
        return self._ms(self._created_at + seconds)

    def _begin_wait(self, waiting: pb.Waiting) -> None:
        self._wait = wait_of(waiting)
        self._wait_until = self._ms(waiting.until) if waiting.HasField("until") else _NEVER
        if waiting.on == pb.WAIT_ON_INPUT or waiting.HasField("blocked"):
            self._calls.close_all()
            self._retry_at = 0
        # A runner keeps a waiting task while a call of it runs.
        if self._calls.counting() is None:
            self.claim = Claim.NONE

    def _advance(self, to: int) -> None:
        """A clock that was set back adds no time until it has caught up."""
        books = self._calls.books
        while books.now < to:
            if call := self._calls.counting():
                self._end_stretch()
                books.count(call, to)
                continue
            what, until = self._doing()
            if self._stretch is None or what != self._stretch_of:
                self._end_stretch()
                self._stretch, self._stretch_of = books.open(*what), what
            books.count(self._stretch, min(until, to))

    def _doing(self) -> tuple[Wait, int]:
        """What the present instant goes to when no call is open, and until when."""
        now = self._calls.books.now
        if self._wait and now < self._wait_until:
            return self._wait, self._wait_until
        if self.claim is Claim.HELD and now < self._retry_at:
            return Wait(pb.TIME_KIND_BACKOFF), self._retry_at
        return self.claim.value, _NEVER

    def _end_stretch(self) -> None:
        if self._stretch:
            self._stretch.end, self._stretch = self._calls.books.now, None
