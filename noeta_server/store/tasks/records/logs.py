"""Logs as they are stored: rows of EventPage bytes, each holding the events of one append."""

from collections.abc import Iterable
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server import packed
from noeta_server.store.db.statements import insert_into
from noeta_server.store.db.tables import FORMAT, events
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

PAGE_BYTES = MIB

_INSERT = insert_into(events)


def write(
    batch: Batch, task: TaskRow, new: Iterable[pb.Event], entry: int = 0, withheld: bytes | None = None
) -> None:
    """Add events to the end of a log.

    `entry` and `withheld` are kept so that a resent append gets the same result.
    """
    page, seq, now = packed.EventPage(), task.last_seq, batch.now
    add = page.events.add
    for event in new:
        seq += 1
        add(seq=seq, at=now, event=event.SerializeToString())
    if task.transitions:
        page.events[0].MergeFromString(task.transitions)
        task.transitions = None
    payload = page.SerializeToString()
    for last_seq, part in ((seq, payload),) if len(payload) <= PAGE_BYTES else _split(page):
        batch.db.defer(_INSERT, (task.key, last_seq, FORMAT, task.epoch, entry, withheld, part))
    batch.outbox.appended.setdefault(task.key, []).append((task.last_seq, payload))
    task.last_seq, task.updated_at = seq, now


def _split(page: Any) -> list[tuple[int, bytes]]:
    """A large append takes a row for each event, so that no row is too large to send."""
    return [(each.seq, packed.EventPage(events=[each]).SerializeToString()) for each in page.events]
