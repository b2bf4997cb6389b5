"""The switch for metrics. While `meters` is None, checking it is all that they cost."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from noeta_server.telemetry.prometheus import Meters

meters: "Meters | None" = None


class Grant(NamedTuple):
    """A task given to a runner."""

    queue: str
    waited_s: float
    takeover: bool


class Backlog(NamedTuple):
    """The tasks of one queue that are due and that no runner has."""

    queue: str
    tasks: int
    oldest_s: float


class Gauges(NamedTuple):
    """What each scrape reads from the database."""

    backlogs: list[Backlog]
    # How many tasks are blocked, by BlockCause.
    blocked: Mapping[Any, int]


@contextmanager
def serve_metrics(listen: str) -> Iterator[str]:
    """Measure the servers that this process starts inside the block. Yields the HOST:PORT to scrape."""
    from noeta_server.telemetry.prometheus import Meters, serve

    global meters
    before, fresh = meters, Meters()
    with serve(listen, fresh.registry) as address:
        meters = fresh
        try:
            yield address
        finally:
            meters = before
