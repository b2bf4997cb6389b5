"""The filter that chooses tasks, from a caller's keyword arguments."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict

from noeta_client.errors import InvalidRequest


class Filter(TypedDict, total=False):
    """A task must pass every part that is given. A time is a datetime, or seconds since 1970."""

    labels: Mapping[str, str] | None
    agent: str | None
    statuses: Iterable[str]
    failed_turn: bool
    since: datetime | float | None
    until: datetime | float | None
    text: str | None
    version: str | None
    blocked: bool
    unknown_outcomes: bool
    id_prefix: str | None


def seconds_of(value: object) -> object:
    """Turn a datetime into seconds since 1970, and leave any other value as it is."""
    return value.timestamp() if isinstance(value, datetime) else value


def filter_fields(where: Filter) -> dict[str, Any]:
    """The filter in the JSON form. A misspelt name is refused, since ignoring it would choose more tasks."""
    if unknown := where.keys() - Filter.__optional_keys__:
        raise InvalidRequest(f"There is no filter {min(unknown)!r}; use {', '.join(Filter.__annotations__)}")
    fields: dict[str, Any] = {name: seconds_of(value) for name, value in where.items()}
    statuses = where.get("statuses") or ()
    return fields | {"statuses": [statuses] if isinstance(statuses, str) else list(statuses)}
