"""Totalling tallies in buckets of time, by agent or by the value of a label."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import JSON, ColumnElement, Connection, Select, case, cast, desc, func, literal, select

from noeta_client import v1 as pb
from noeta_client.contract.usage import MOST_NANO_USD, MOST_TOKENS, tokens_in
from noeta_server.store.db.statements import unindexed
from noeta_server.store.db.tables import jobs, tallies, tally_queue, tasks
from noeta_server.store.db.visibility import VISIBLE
from noeta_server.store.tasks.tallies import keeping
from noeta_server.store.tasks.tallies.counting import OUTCOMES, USAGE, Tally
from noeta_server.store.txn.prices import Prices

_T = tallies.c
# A value that has a series of its own is a string. This stands for all the rest.
_OTHER = None


class Query(NamedTuple):
    first_minute: int
    step_minutes: int
    buckets: int
    # A label's key, or empty for the agent.
    by: str
    max_series: int

    @property
    def end_minute(self) -> int:
        return self.first_minute + self.buckets * self.step_minutes


class _Sum(NamedTuple):
    """The tallies of one model in one bucket of one series."""

    value: str | None
    bucket: int
    model: bytes | None
    claims: int
    wait: float | None
    max_wait: float | None
    amounts: Sequence[Any]


def get_activity(db: Connection, namespace: str, query: Query, prices: Prices) -> pb.GetActivityResponse:
    source = _Source(db, namespace, query)
    chosen, values = source.largest_values()
    running = list(source.open_tallies())
    new = {value for value, _ in running} - set(chosen)
    if values > len(chosen):
        new -= source.stored_among(new)
    values += len(new)
    chosen += sorted(new)[: query.max_series - len(chosen)]
    sums = [*source.sums(chosen), *(_of_one(query, chosen, *each) for each in running)]
    response = _response(query, sums, values - len(chosen), prices)
    waiting = select(func.count()).where(tally_queue.c.namespace == namespace)
    response.uncounted_tasks = db.scalar(waiting) or 0
    return response


class _Source:
    """The tallies that a query covers."""

    def __init__(self, db: Connection, namespace: str, query: Query) -> None:
        self._db, self._namespace, self._query = db, namespace, query
        # An import or a deletion hides tasks that have tallies. Looking for them costs a join.
        hiding = db.scalar(select(jobs.c.id).where(jobs.c.namespace == namespace).limit(1)) is not None
        self._value = _label(db, query.by) if query.by else _T.agent
        rows: Select[Any] = select().select_from(tallies)
        if query.by or hiding:
            rows = rows.join(tasks, tasks.c.key == _T.task_key)
        if hiding:
            rows = rows.where(VISIBLE)
        self._rows = rows.where(
            _T.namespace == namespace, _T.minute >= query.first_minute, _T.minute < query.end_minute
        )

    def largest_values(self) -> tuple[list[str], int]:
        """The values that get a series of their own, and how many values there are.

        They are ranked by their shares of several measures, so that a value shows even if it only fails.
        """
        measures = (
            _T.tasks_done + _T.turns_done,
            _T.tasks_failed + _T.turns_failed,
            _T.uncached + _T.cache_read + _T.cache_write + _T.output,
            func.coalesce(_T.wait, 0),
        )
        shares = (
            func.coalesce(func.sum(each) / func.nullif(func.sum(func.sum(each)).over() * 1.0, 0), 0)
            for each in measures
        )
        value = self._value.label("value")
        ranked = self._rows.add_columns(value, func.count().over()).group_by(value)
        rows = self._db.execute(
            ranked.order_by(desc(reduce(add, shares)), value).limit(self._query.max_series)
        ).all()
        return [row[0] for row in rows], rows[0][1] if rows else 0

    def stored_among(self, values: set[str]) -> set[str]:
        if not values:
            return set()
        return values.intersection(self._db.scalars(self._rows.add_columns(self._value).distinct()))

    def sums(self, chosen: Sequence[str]) -> Iterator[_Sum]:
        if not chosen:
            return
        query = self._query
        keys = (
            case((self._value.in_(chosen), self._value)).label("value"),
            ((_T.minute - query.first_minute) // query.step_minutes).label("bucket"),
            _T.model,
        )
        waits = func.count(_T.wait), func.sum(_T.wait), func.max(_T.wait)
        amounts = [func.sum(_T[name]) for name in OUTCOMES + USAGE]
        for row in self._db.execute(self._rows.add_columns(*keys, *waits, *amounts).group_by(*keys)):
            yield _Sum(row[0], row[1], row[2], row[3], row[4], row[5], row[6:])

    def open_tallies(self) -> Iterator[tuple[str, Tally]]:
        query = self._query
        label = _label(self._db, query.by) if query.by else literal("")
        claimed = tasks.c.runner_id.is_not(None), unindexed(tasks.c.namespace) == self._namespace
        for value, counter in self._db.execute(select(label, tasks.c.counter).where(*claimed)):
            tally = keeping.read(counter).open
            if tally and query.first_minute <= tally.minute < query.end_minute:
                yield value if query.by else tally.agent, tally


def _label(db: Connection, key: str) -> ColumnElement[str]:
    """A task's value of a label, or empty. A key has no character that is special inside these quotes."""
    if db.dialect.name == "sqlite":
        return func.coalesce(func.json_extract(tasks.c.labels, f'$."{key}"'), "")
    return func.coalesce(func.json_extract_path_text(cast(tasks.c.labels, JSON), key), "")


def _of_one(query: Query, chosen: Sequence[str], value: str, tally: Tally) -> _Sum:
    bucket = (tally.minute - query.first_minute) // query.step_minutes
    amounts = [getattr(tally, name) for name in OUTCOMES + USAGE]
    claims = int(tally.wait is not None)
    return _Sum(
        value if value in chosen else _OTHER, bucket, tally.model, claims, tally.wait, tally.wait, amounts
    )


def _response(query: Query, sums: Iterable[_Sum], others: int, prices: Prices) -> pb.GetActivityResponse:
    since, step = query.first_minute * 60, query.step_minutes * 60
    response = pb.GetActivityResponse(
        since=since, step_seconds=step, buckets=query.buckets, total=pb.Activity()
    )
    points: dict[str | None, dict[int, pb.Activity]] = defaultdict(lambda: defaultdict(pb.Activity))
    for each in sums:
        _add(points[each.value][each.bucket], _priced(each, prices))
    for value in sorted(points, key=lambda value: (value is _OTHER, value)):
        series = response.series.add(
            value=value, other_values=others if value is _OTHER else 0, total=pb.Activity()
        )
        for bucket, activity in sorted(points[value].items()):
            series.points.add(at=since + bucket * step, activity=activity)
            _add(series.total, activity)
        _add(response.total, series.total)
    return response


def _priced(summed: _Sum, prices: Prices) -> pb.Activity:
    amounts = dict(zip(OUTCOMES + USAGE, map(int, summed.amounts), strict=True))
    usage = pb.Usage(
        **{
            name: min(amounts.pop(name), MOST_NANO_USD if name == "list_nano_usd" else MOST_TOKENS)
            for name in USAGE
        }
    )
    usd, unpriced = prices.known_cost((summed.model or b"").decode(), usage)
    return pb.Activity(
        **amounts,
        claims=summed.claims,
        wait_seconds=summed.wait or 0.0,
        max_wait_seconds=summed.max_wait or 0.0,
        tokens=tokens_in(usage),
        priced_usd=usd,
        unpriced_tokens=unpriced,
    )


def _add(total: pb.Activity, more: pb.Activity) -> None:
    for field, amount in more.ListFields():
        name, before = field.name, getattr(total, field.name)
        after = max(before, amount) if name == "max_wait_seconds" else before + amount
        setattr(total, name, min(after, MOST_TOKENS))
