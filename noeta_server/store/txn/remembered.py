"""Writing to a claimed task in one round trip to PostgreSQL, where a transaction takes five.

A store remembers the rows of claimed tasks as it last committed them. A write to one such task starts from
that row and not from a query. Nothing is written or answered unless the database still has exactly that row.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, and_, cast, insert, select, update

from noeta_server.store.db.statements import Args, Statement, arg
from noeta_server.store.db.tables import tasks
from noeta_server.store.txn.rows import Name, TaskRow

_MOST_ROWS = 1024


class StaleRow(Exception):
    """The remembered row is out of date, so the transaction must be run again."""


class RememberedRows:
    def __init__(self) -> None:
        self._rows: dict[Name, Args] = {}

    def keep(self, committed: Iterable[tuple[TaskRow, Args]]) -> None:
        for task, values in committed:
            name = task.namespace, task.id
            self._rows.pop(name, None)
            # A claimed task is never hidden, and its runner's appends are most of what changes it.
            if task.runner_id is not None:
                self._rows[name] = values
        while len(self._rows) > _MOST_ROWS:
            del self._rows[next(iter(self._rows))]

    def take(self, wanted: dict[str, set[str]]) -> Args | None:
        """Return the row if only one task is wanted. It is forgotten, so that a second try loads it."""
        if sum(map(len, wanted.values())) != 1:
            return None
        [name] = [(namespace, task_id) for namespace, ids in wanted.items() for task_id in ids]
        return self._rows.pop(name, None)


def _unchanged() -> ColumnElement[bool]:
    """The condition that selects a task whose columns equal the first arguments."""
    key, *others = tasks.c
    return and_(key == arg(0), *(each.is_not_distinct_from(arg(at)) for at, each in enumerate(others, 1)))


_LOCK = Statement(select(tasks.c.key).where(_unchanged()).with_for_update())


def lock(db: Connection, row: Args) -> None:
    """Lock a remembered row, or raise StaleRow."""
    if not _LOCK.rows(db, *row):
        raise StaleRow


def commit(db: Connection, row: Args, changed: Args, inserts: Sequence[tuple[Statement, Args]]) -> None:
    """Set the last columns of a remembered row to `changed` and make the inserts, or raise StaleRow."""
    statement = _update_and_insert(len(changed), *(each for each, _ in inserts))
    if not statement.autocommit(db, *row, *changed, *(value for _, args in inserts for value in args)):
        raise StaleRow


@cache
def _update_and_insert(changed: int, *inserts: Statement) -> Statement:
    used = len(tasks.c)

    def next_args(columns: Sequence[Column[Any]]) -> dict[Column[Any], Any]:
        nonlocal used
        used += len(columns)
        return {each: cast(arg(at), each.type) for at, each in enumerate(columns, used - len(columns))}

    new_values = next_args(list(tasks.c)[-changed:])
    updated = update(tasks).where(_unchanged()).values(new_values).returning(tasks.c.key).cte()
    query = select(updated.c.key)
    for each in inserts:
        # The insert selects from the update's result, so it adds nothing if the row has changed.
        values = select(*next_args(each.inserted).values()).select_from(updated)
        query = query.add_cte(insert(each.inserted[0].table).from_select(each.inserted, values).cte())
    return Statement(query)
