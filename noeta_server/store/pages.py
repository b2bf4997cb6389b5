"""Reading logs in pages. The database measures and joins the rows: fetching each would cost more."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from sqlalchemy import Connection, FunctionElement, func, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.store import forks
from noeta_server.store.logs import PAGE_BYTES
from noeta_server.store.rows import TaskRow
from noeta_server.store.statements import Statement, arg
from noeta_server.store.tables import FORMAT, events

# A first guess at the size of a row.
_ROW_BYTES = 1024
# An older group_concat ends its result at the first zero byte.
_SQLITE_JOINS_BYTES = sqlite3.sqlite_version_info >= (3, 37)


class _Joined(FunctionElement[bytes]):
    """The payloads of a subquery's rows, end to end. Its arguments are the payload and what orders them."""

    inherit_cache = True


@compiles(_Joined, "sqlite")
def _group_concat(element: _Joined, compiler: SQLCompiler, **options: Any) -> str:
    # Before 3.44 it takes no order, and keeps the subquery's. A page checks the seqs at both its ends.
    payload, _ = (compiler.process(each, **options) for each in element.clauses)
    return f"CAST(group_concat({payload}, '') AS BLOB)"


@compiles(_Joined, "postgresql")
def _string_agg(element: _Joined, compiler: SQLCompiler, **options: Any) -> str:
    payload, order = (compiler.process(each, **options) for each in element.clauses)
    return f"string_agg({payload}, '' ORDER BY {order})"


_other = events.alias()
_holder = select(func.min(_other.c.last_seq)).where(_other.c.task_key == arg(0), _other.c.last_seq >= arg(2))
# Takes a key, the seqs to read after and through, and the most rows.
_ROWS = (
    select(events.c.last_seq)
    .where(events.c.task_key == arg(0), events.c.last_seq > arg(1))
    .where(events.c.last_seq <= func.coalesce(_holder.scalar_subquery(), arg(2)))
    .order_by(events.c.last_seq)
    .limit(arg(3))
)
_sized = _ROWS.add_columns(func.length(events.c.payload).label("size")).subquery()
_EXTENT = Statement(select(func.count(), func.max(_sized.c.last_seq), func.sum(_sized.c.size)))
_stored = _ROWS.add_columns(events.c.format, events.c.payload).subquery()
_PAYLOAD = Statement(select(func.max(_stored.c.format), _Joined(_stored.c.payload, _stored.c.last_seq)))
_PAYLOADS = Statement(_ROWS.with_only_columns(events.c.format, events.c.payload))


class Page(NamedTuple):
    # The task as it was when the page was read.
    task: TaskRow
    page: pb.EventPage
    # The page's bytes, if they are just as they were stored.
    stored: bytes = b""

    def encoded(self) -> bytes:
        return self.stored or self.page.SerializeToString()


def read_page(
    db: Connection, namespace: str, task_id: str, after: int, through: int | None, fork_id: str, size: int
) -> Page:
    return _read(db, forks.read_for(db, namespace, task_id, fork_id), after, through, size)


def read_events(db: Connection, task: TaskRow, after: int, through: int | None = None) -> pb.EventPage:
    return _read(db, task, after, through, PAGE_BYTES).page


def _read(db: Connection, task: TaskRow, after: int, through: int | None, size: int) -> Page:
    through = task.last_seq if through is None else min(through, task.last_seq)
    if after >= through:
        return Page(task, pb.EventPage())
    rows = size // _ROW_BYTES
    while True:
        rows, end, found_bytes = _EXTENT.first(db, task.key, after, through, rows)
        if rows <= 1 or found_bytes <= size:
            break
        rows = max(1, rows * size * 9 // (10 * found_bytes))
    query = _PAYLOAD if _SQLITE_JOINS_BYTES or db.dialect.name != "sqlite" else _PAYLOADS
    parts = [(version, part or b"") for version, part in query.rows(db, task.key, after, through, rows)]
    page = decode(task, parts if rows else [])
    # The rows at either edge may hold events that were not asked for.
    found = page.events
    surplus = len(found) - (end - after) if rows else -1
    if surplus < 0 or found[surplus].seq != after + 1 or found[-1].seq != end:
        raise UnreadableLog(f"The log of task {task.id} has a gap after event {after}; restore a backup")
    del found[:surplus]
    del found[through - after :]
    return Page(task, page, b"" if surplus or end > through else b"".join(part for _, part in parts))


def read_all(db: Connection, task: TaskRow) -> Iterator[pb.Recorded]:
    after = 0
    while page := read_events(db, task, after).events:
        yield from page
        after = page[-1].seq


def decode(task: TaskRow, rows: Iterable[tuple[int, bytes]]) -> pb.EventPage:
    payloads = []
    for version, payload in rows:
        if version != FORMAT:
            raise UnreadableLog(f"The log of task {task.id} is in format {version}; upgrade the store")
        payloads.append(payload)
    try:
        return pb.EventPage.FromString(b"".join(payloads))
    except DecodeError:
        raise UnreadableLog(f"The log of task {task.id} is damaged; restore a backup") from None
