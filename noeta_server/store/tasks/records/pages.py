"""Reading logs in pages. Rows are measured before they are fetched, so that a read's memory is bounded."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from google.protobuf.message import DecodeError
from sqlalchemy import func, select

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import FORMAT, events
from noeta_server.store.tasks.records import forks
from noeta_server.store.tasks.records.logs import PAGE_BYTES
from noeta_server.store.txn.rows import TaskRow

# A first guess at the size of a row.
_ROW_BYTES = 1024

_other = events.alias()
_holder = select(func.min(_other.c.last_seq)).where(_other.c.task_key == arg(0), _other.c.last_seq >= arg(2))
# The arguments are a task's key, the seq to read after, the seq to read through, and the most rows.
_ROWS = (
    select(events.c.last_seq)
    .where(events.c.task_key == arg(0), events.c.last_seq > arg(1))
    .where(events.c.last_seq <= func.coalesce(_holder.scalar_subquery(), arg(2)))
    .order_by(events.c.last_seq)
    .limit(arg(3))
)
_sized = _ROWS.add_columns(func.length(events.c.payload).label("size")).subquery()
_EXTENT = Statement(select(func.count(), func.max(_sized.c.last_seq), func.sum(_sized.c.size)))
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
    db: AnyConnection, namespace: str, task_id: str, after: int, through: int | None, fork_id: str, size: int
) -> Page:
    return _read(db, forks.read_for(db, namespace, task_id, fork_id), after, through, size)


def read_events(
    db: AnyConnection, task: TaskRow, after: int, through: int | None = None, size: int = PAGE_BYTES
) -> pb.EventPage:
    return _read(db, task, after, through, size).page


def _read(db: AnyConnection, task: TaskRow, after: int, through: int | None, size: int) -> Page:
    through = task.last_seq if through is None else min(through, task.last_seq)
    if after >= through:
        return Page(task, pb.EventPage())
    rows = size // _ROW_BYTES
    while True:
        rows, end, found_bytes = _EXTENT.first(db, task.key, after, through, rows)
        if rows <= 1 or found_bytes <= size:
            break
        rows = max(1, rows * size * 9 // (10 * found_bytes))
    stored = _joined(task, _PAYLOADS.rows(db, task.key, after, through, rows))
    page = _parsed(task, stored)
    # The rows at either edge may hold events that were not asked for.
    found = page.events
    surplus = len(found) - (end - after) if rows else -1
    if surplus < 0 or found[surplus].seq != after + 1 or found[-1].seq != end:
        raise UnreadableLog(f"The log of task {task.id} has a gap after event {after}; restore a backup")
    del found[:surplus]
    del found[through - after :]
    return Page(task, page, b"" if surplus or end > through else stored)


def read_created(db: AnyConnection, task: TaskRow) -> pb.TaskCreated:
    return read_events(db, task, 0, 1).events[0].event.task_created


def read_last(db: AnyConnection, task: TaskRow) -> pb.Recorded:
    return read_events(db, task, task.last_seq - 1).events[0]


def read_all(db: AnyConnection, task: TaskRow) -> Iterator[pb.Recorded]:
    after = 0
    while page := read_events(db, task, after).events:
        yield from page
        after = page[-1].seq


def decode(task: TaskRow, rows: Sequence[tuple[int, bytes]]) -> pb.EventPage:
    """Decode stored rows, each given as its format and its payload, into one page of events."""
    return _parsed(task, _joined(task, rows))


def _joined(task: TaskRow, rows: Sequence[tuple[int, bytes]]) -> bytes:
    if unknown := set(map(itemgetter(0), rows)) - {FORMAT}:
        raise UnreadableLog(f"The log of task {task.id} is in format {max(unknown)}; upgrade the store")
    return b"".join(map(itemgetter(1), rows))


def _parsed(task: TaskRow, stored: bytes) -> pb.EventPage:
    try:
        return pb.EventPage.FromString(stored)
    except DecodeError:
        raise UnreadableLog(f"The log of task {task.id} is damaged; restore a backup") from None
