"""The rows of claimed tasks as this store last committed them, so that a step need not load its row.

On SQLite they are current until another connection commits. On PostgreSQL other stores write too, so one
statement both checks the row and makes a lone step's writes, where a transaction takes five round trips.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, and_, cast, insert, select, update

from noeta_server.store.db.statements import Args, Statement, arg
from noeta_server.store.db.tables import tasks
from noeta_server.store.txn.rows import Name, TaskRow

_MOST_ROWS = 4096


class StaleRow(Exception):
    """The remembered row is out of date, so the transaction must be run again."""


class RememberedRows:
    def __init__(self) -> None:
        self._rows: OrderedDict[Name, Args] = OrderedDict()

    def clear(self) -> None:
        self._rows.clear()

    def keep(self, committed: Iterable[tuple[TaskRow, Args]]) -> None:
        for task, values in committed:
            name = task.namespace, task.id
            self._rows.pop(name, None)
            # A claimed task is never hidden, and its runner's appends are most of what changes it.
            if task.runner_id is not None:
                self._rows[name] = values
        while len(self._rows) > _MOST_ROWS:
            self._rows.popitem(last=False)

    def take(self, wanted: dict[str, set[str]]) -> list[Args]:
        """Return the rows that it has of these tasks. They are forgotten, so that a second try loads them."""
        pop = self._rows.pop
        return [
            row for namespace, ids in wanted.items() for each in ids if (row := pop((namespace, each), None))
        ]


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
