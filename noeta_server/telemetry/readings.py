"""The figures that the store hands to its metrics."""

from collections.abc import Mapping
from typing import Any, NamedTuple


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
