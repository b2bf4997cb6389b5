"""Choosing the integer keys of new tasks."""

from collections.abc import Iterator
from itertools import count

from sqlalchemy import Integer, cast, func, literal_column, select

from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import events, origins, retired, tasks

# A log keeps its key even if the rows that name it are lost, so every table that holds keys is consulted.
_LAST_KEYS = Statement(
    select(
        *(
            select(func.max(key)).scalar_subquery()
            for key in (tasks.c.key, origins.c.key, events.c.task_key, retired.c.key)
        )
    )
)
_DRAW_KEYS = Statement(
    select(func.nextval(literal_column("'task_keys'"))).select_from(
        func.generate_series(1, cast(arg(0), Integer))
    )
)


def new_keys(db: AnyConnection) -> Iterator[int]:
    """Unused keys for one transaction. No query runs until the first is asked for."""
    if db.dialect.name == "postgresql":
        # Keys are drawn in growing runs, since most transactions create one task and some create hundreds.
        for run in count():
            yield from [key for (key,) in _DRAW_KEYS.rows(db, 4**run)]
    else:
        yield from count(1 + max(key or 0 for key in _LAST_KEYS.first(db)))
