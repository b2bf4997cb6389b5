"""Inboxes: adding items to them, and handing their unread items to runners."""

import hashlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from google.protobuf.message import Message
from sqlalchemy import func, null, select, update

from noeta_client import v1 as pb
from noeta_client.contract.limits import ENVELOPE_BYTES, ITEM_BYTES, UNREAD_ITEMS
from noeta_client.contract.text import clip
from noeta_client.contract.waits import call_id_of
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg, insert_into, unindexed
from noeta_server.store.db.tables import inbox, tasks
from noeta_server.store.tasks import ledgers
from noeta_server.store.tasks.delivery import pending, unsent
from noeta_server.store.tasks.placement import lifecycle
from noeta_server.store.tasks.records import terms, turns
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

BY_DEADLINE = "deadline"
# The key of an item that stops one turn starts with this. Clients may not use keys that start with "answer:".
STOP_KEY = "answer:stop:"
_TITLE_CHARS = 100
# Protobuf adds at most this much to each item, for its tag and its length.
_FRAME_BYTES = 8
_ITEMS_AT_ONCE = 16

_INSERT = insert_into(inbox)
_BY_KEY = Statement(
    select(inbox.c.seq, inbox.c.digest).where(inbox.c.task_key == arg(0), inbox.c.dedupe_key == arg(1))
)
_TAKEN_BY = select(inbox.c.seq, inbox.c.digest, tasks.c.id).where(
    tasks.c.key == inbox.c.task_key, unindexed(tasks.c.namespace) == arg(0), inbox.c.dedupe_key == arg(2)
)
# The first task of a line was not known to be one when it took its items, so they have no `first_id`.
_BY_KEY_IN_LINE = Statement(
    _TAKEN_BY.where(inbox.c.first_id == arg(1)).union_all(_TAKEN_BY.where(tasks.c.id == arg(1)))
)
_RANGE = (inbox.c.task_key == arg(0), inbox.c.seq > arg(1), inbox.c.seq <= arg(2))
_SIZES = Statement(select(func.length(inbox.c.payload)).where(*_RANGE).order_by(inbox.c.seq))
_PAYLOADS = Statement(select(inbox.c.payload).where(*_RANGE).order_by(inbox.c.seq))
_KEYS = Statement(select(inbox.c.dedupe_key).where(*_RANGE))
_DROP = Statement(update(inbox).values(payload=null()).where(*_RANGE))


class Earlier(NamedTuple):
    seq: int
    digest: bytes
    # The task that took it.
    task_id: str


def digest_of(*messages: Message) -> bytes:
    digest = hashlib.sha256()
    for message in messages:
        data = message.SerializeToString(deterministic=True)
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.digest()[:16]


def deliver(batch: Batch, task: TaskRow | None, body: pb.InboxBody, key: str) -> None:
    """Post on behalf of the store or a runner.

    No limit applies, and a repeat or a post to an ended task is dropped.
    """
    key, by = key_for(body, key), ""
    if task is None or task.ended or find_key(batch, task, key) is not None:
        return
    if body.HasField("answer"):
        asked = pending.find(batch, task, body.answer.request_id)
        if asked is not None and asked.open is not None:
            pending.close(batch, task, [body.answer.request_id])
        by = BY_DEADLINE
    add(batch, task, body, key, by)


def key_for(body: pb.InboxBody, given: str) -> str:
    if name := body.message.message_id:
        return f"message:{name}"
    return f"answer:{body.answer.request_id}" if body.HasField("answer") else given


def find_key(batch: Batch, task: TaskRow, key: str) -> Earlier | None:
    row = _BY_KEY.first(batch.db, task.key, key.encode()) if key else None
    return None if row is None else Earlier(row[0], row[1], task.id)


def find_key_in_line(batch: Batch, newest: TaskRow, key: str) -> Earlier | None:
    """A key that any task of the line has taken, for as long as the store keeps that task."""
    if not (key and newest.first_id):
        return find_key(batch, newest, key)
    row = _BY_KEY_IN_LINE.first(batch.db, newest.namespace, newest.first_id, key.encode())
    return None if row is None else Earlier(*row)


def add(batch: Batch, task: TaskRow, body: pb.InboxBody, key: str = "", by: str = "") -> None:
    task.inbox_seq += 1
    payload = pb.InboxItem(seq=task.inbox_seq, at=batch.now, body=body, by=by).SerializeToString()
    dedupe = (key.encode(), digest_of(body)) if key else (None, None)
    batch.db.defer(_INSERT, (task.key, task.inbox_seq, *dedupe, payload, task.first_id if key else None))
    turns.note_item(batch, task, body)
    if body.HasField("cancel"):
        if task.children:
            unsent.note_cancel(batch, task, body.cancel)
        task.cancel_seq = task.inbox_seq
        if not body.cancel.turn_only:
            task.cancelled, task.review_at = True, batch.now
            task.forced = body.cancel.force or task.forced
            lifecycle.unblock(batch, task)
    elif task.ledger and body.HasField("budget_set"):
        ledgers.change_caps(task, task.inbox_seq, body.budget_set)
    elif body.resolved.call_id and not (body.resolved.amends or body.resolved.task_id):
        task.unknown_outcomes = max((task.unknown_outcomes or 0) - 1, 0) or None
    elif task.title is None and body.HasField("message"):
        text = next((block.text for block in body.message.message.content if block.text), "")
        task.title = clip(text, _TITLE_CHARS).encode()
        terms.add_message(batch, task, body.message)
    task.updated_at = batch.now
    lifecycle.wake(batch, task)


def has_unread_task_cancel(batch: Batch, task: TaskRow) -> bool:
    """Whether a cancel of the whole task is unread. The row alone cannot tell one from a turn's cancel."""
    for seq in range(task.cancel_seq, task.inbox_taken, -1) if task.cancelled else ():
        (payload,) = _PAYLOADS.first(batch.db, task.key, seq - 1, seq)
        body = pb.InboxItem.FromString(payload).body
        if body.HasField("cancel") and not body.cancel.turn_only:
            return True
    return False


def read_unread(db: AnyConnection, task: TaskRow) -> Iterator[pb.InboxItem]:
    for after in range(task.inbox_taken, task.inbox_seq, _ITEMS_AT_ONCE):
        for (payload,) in _PAYLOADS.rows(db, task.key, after, min(after + _ITEMS_AT_ONCE, task.inbox_seq)):
            yield pb.InboxItem.FromString(payload)


def would_overtake(batch: Batch, task: TaskRow, starting: Collection[str]) -> bool:
    """Whether an unread item stops a turn, or answers a request of one of these calls."""
    rows = _KEYS.rows(batch.db, task.key, task.inbox_taken, task.inbox_seq)
    return any(
        key.startswith(STOP_KEY) or call_id_of(key.removeprefix("answer:")) in starting
        for key in [key.decode() for (key,) in rows if key and key.startswith(b"answer:")]
    )


def take(batch: Batch, task: TaskRow, through: int) -> None:
    """Mark items as taken. The log has them now, so the inbox keeps only their dedupe keys and digests."""
    batch.db.defer(_DROP, (task.key, task.inbox_taken, through))
    task.inbox_taken = through
    batch.outbox.took_input.add(task.key)


class Allowance:
    """The bytes of items and events that one response may still carry. The largest item always fits."""

    def __init__(self) -> None:
        self._left = ITEM_BYTES + ENVELOPE_BYTES // 2

    def spend(self, size: int) -> bool:
        if size + _FRAME_BYTES > self._left:
            return False
        self._left -= size + _FRAME_BYTES
        return True

    def fill(self, db: AnyConnection, task: TaskRow, unread: pb.Unread) -> None:
        """Add the task's oldest unread items, as many as fit."""
        unread.last_seq = task.inbox_seq
        after = task.inbox_taken
        if task.unread == 1 and self._left > ITEM_BYTES // 2:
            # One unread item is the usual case, and it can be fetched without measuring it first.
            rows = [row for row in _PAYLOADS.rows(db, task.key, after, after + 1) if self.spend(len(row[0]))]
        else:
            through = after
            for (size,) in _SIZES.rows(db, task.key, after, after + min(task.unread, UNREAD_ITEMS)):
                if not self.spend(size):
                    break
                through += 1
            rows = list(_PAYLOADS.rows(db, task.key, after, through))
        for (payload,) in rows:
            unread.items.add().MergeFromString(payload)
