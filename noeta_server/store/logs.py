"""Logs as they are stored: rows of EventPage bytes, each holding the events of one append."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError
from sqlalchemy import Connection, func, select

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_client.limits import MIB
from noeta_server import packed
from noeta_server.store import forks
from noeta_server.store.batch import Batch
from noeta_server.store.rows import TaskRow
from noeta_server.store.statements import Statement, arg, insert_into
from noeta_server.store.tables import FORMAT, events

PAGE_BYTES = MIB
_PAGE_ROWS = 4096

_INSERT = insert_into(events)
_AFTER = (events.c.task_key == arg(0), events.c.last_seq > arg(1))
_SIZES = Statement(
    select(events.c.last_seq, func.length(events.c.payload))
    .where(*_AFTER)
    .order_by(events.c.last_seq)
    .limit(arg(2))
)
_PAYLOADS = Statement(
    select(events.c.format, events.c.payload)
    .where(*_AFTER, events.c.last_seq <= arg(2))
    .order_by(events.c.last_seq)
)


class Page(NamedTuple):
    page: pb.EventPage
    # The log's length when the page was read, and whether its last event is TaskEnded.
    last_seq: int
    ended: bool


def write(
    batch: Batch, task: TaskRow, new: Iterable[pb.Event], entry: int = 0, withheld: bytes | None = None
) -> None:
    """Add events to the end of a log. `entry` and `withheld` let a repeat be given the first result."""
    page, seq, now = packed.EventPage(), task.last_seq, batch.now
    add = page.events.add
    for event in new:
        seq += 1
        add(seq=seq, at=now, event=event.SerializeToString())
    payload = page.SerializeToString()
    for last_seq, part in (
        ((seq, payload),) if len(payload) <= PAGE_BYTES else _split(pb.EventPage.FromString(payload))
    ):
        batch.write(_INSERT, (task.key, last_seq, FORMAT, task.epoch, entry, withheld, part))
    task.last_seq, task.updated_at = seq, now


def _split(page: pb.EventPage) -> list[tuple[int, bytes]]:
    """A large append takes a row for each event, so that no row is too large to send."""
    return [(recorded.seq, pb.EventPage(events=[recorded]).SerializeToString()) for recorded in page.events]


def read_page(
    db: Connection, namespace: str, task_id: str, after: int, through: int | None, fork_id: str
) -> Page:
    task = forks.read_for(db, namespace, task_id, fork_id)
    return Page(read_events(db, task, after, through), task.last_seq, task.ended)


def read_events(db: Connection, task: TaskRow, after: int, through: int | None = None) -> pb.EventPage:
    through = task.last_seq if through is None else min(through, task.last_seq)
    if after >= through:
        return pb.EventPage()
    end = size = 0
    for last_seq, length in _SIZES.rows(db, task.key, after, min(through - after, _PAGE_ROWS)):
        size += length
        if end >= through or (end and size > PAGE_BYTES):
            break
        end = last_seq
    page = decode(task, _PAYLOADS.rows(db, task.key, after, end))
    # The rows at either edge may hold events that were not asked for.
    surplus = len(page.events) - (end - after)
    if not end or surplus < 0 or page.events[surplus].seq != after + 1:
        raise UnreadableLog(f"The log of task {task.id} has a gap after event {after}; restore a backup")
    del page.events[:surplus]
    del page.events[through - after :]
    return page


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
