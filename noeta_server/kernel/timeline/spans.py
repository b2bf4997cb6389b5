"""The books of a timeline: its spans, and the total of each kind. Times are milliseconds since creation."""

from collections import Counter, deque
from collections.abc import Iterable
from copy import copy
from itertools import islice
from typing import TypeAlias

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import clip

Kind: TypeAlias = "pb.TimeKind.ValueType"

# Older spans are only in the totals, so that a timeline's memory does not grow with its log.
KEPT_SPANS = 10_000
_NAME_CHARS = 100


class Span(msgspec.Struct, gc=False):
    number: int
    kind: Kind
    name: str
    start: int
    end: int | None = None
    counted: int = 0


class Books:
    """Time passes only in `count`, which gives it to one span. That is why the parts add up to the whole."""

    def __init__(self) -> None:
        self.now = self.span_count = 0
        self.spans: deque[Span] = deque(maxlen=KEPT_SPANS)
        self._totals: Counter[Kind] = Counter()

    def open(self, kind: Kind, name: str) -> Span:
        self.span_count += 1
        self.spans.append(span := Span(self.span_count, kind, clip(name, _NAME_CHARS), self.now))
        return span

    def count(self, span: Span, until: int) -> None:
        span.counted += until - self.now
        self._totals[span.kind] += until - self.now
        self.now = until

    def fork(self, changing: Iterable[Span]) -> "Books":
        """Make books that go on apart from these, in which `changing` replace the spans of their numbers."""
        other = copy(self)
        other.spans, other._totals = self.spans.copy(), self._totals.copy()
        for span in changing:
            if span.number >= self._oldest:
                other.spans[span.number - self._oldest] = span
        return other

    @property
    def _oldest(self) -> int:
        return self.span_count - len(self.spans) + 1

    def report(self, spans: int, through: int) -> pb.GetTimelineResponse:
        parts = [pb.TimePart(kind=kind, ms=ms) for kind, ms in sorted(self._totals.items())]
        response = pb.GetTimelineResponse(
            total_ms=self.now, parts=parts, span_count=self.span_count, oldest_span=self._oldest
        )
        stop = max(min(through or self.span_count, self.span_count) - self._oldest + 1, 0)
        for span in islice(self.spans, max(stop - spans, 0), stop):
            response.spans.add(
                number=span.number,
                kind=span.kind,
                name=span.name,
                start_ms=span.start,
                ms=(self.now if span.end is None else span.end) - span.start,
                counted_ms=span.counted,
                open=span.end is None,
            )
        return response
