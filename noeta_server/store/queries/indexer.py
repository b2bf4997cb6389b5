"""Indexing the words and creation times of queued tasks, many at once and away from their own writes."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from google.protobuf.message import DecodeError
from sqlalchemy import Connection, delete, func, select
from sqlalchemy.dialects import postgresql, sqlite

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.store.db import tables
from noeta_server.store.db.database import Database
from noeta_server.store.db.statements import Lookup, Statement, arg, insert_new
from noeta_server.store.db.tables import BLOCK_KEYS, index_queue, key_blocks, tasks
from noeta_server.store.tasks.records import terms
from noeta_server.store.tasks.records.stepping import INBOX, Window, windows
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS, Parts, Room

_QUEUE = index_queue.c
_LAST = Statement(select(func.max(_QUEUE.task_key)))
# These are subqueries, since PostgreSQL may plan a join so that it reads every older task too.
_OF_TASK = [
    select(column).where(tasks.c.key == _QUEUE.task_key).scalar_subquery()
    for column in (tasks.c.namespace, tasks.c.created_at)
]
_NEXT = Statement(
    select(index_queue, *_OF_TASK)
    .where(_QUEUE.task_key <= arg(0))
    .order_by(_QUEUE.task_key, _QUEUE.for_message)
    .limit(PART_TASKS)
)
_LOCK = Lookup(
    lambda keys: select(index_queue).where(_QUEUE.task_key.in_(keys)).with_for_update(skip_locked=True)
)
_ADD = insert_new(tables.terms)


class _Entry(NamedTuple):
    key: int
    for_message: bool
    text: bytes | None
    # These two are None if the task has lost its row. A repair queues it again.
    namespace: str | None
    created_at: float
    terms: set[int]


class Indexer:
    def __init__(self, database: Database, parts: Parts) -> None:
        self._database, self._parts = database, parts
        self._turn = asyncio.Lock()

    async def catch_up(self) -> None:
        """Index every task that is queued now."""
        last = await self._database.read(_last_key)
        while last is not None and await self._step(last):
            pass

    async def _step(self, last: int) -> bool:
        async with self._turn:
            if entries := await self._database.read(_next_entries, last):
                await self._parts.submit(partial(_index, entries=entries))
        return bool(entries)


def _last_key(db: Connection) -> int | None:
    last: int | None = _LAST.first(db)[0]
    return last


def _next_entries(db: Connection, last: int) -> list[_Entry]:
    rows = _NEXT.rows(db, last)
    unread = [key for key, for_message, text, *_ in rows if for_message and text is None]
    stored = {key: _first_message(window, key) for window in windows(db, unread) for key in window.keys}
    entries, room = [], Room()
    for key, for_message, text, namespace, created_at in rows:
        words = stored.get(key, "") if text is None else text.decode(errors="replace")
        found = terms.for_words(namespace, words) if namespace and words else set()
        if not room.take(0, len(found)):
            break
        entries.append(_Entry(key, bool(for_message), text, namespace, created_at, found))
    return entries


def _first_message(window: Window, key: int) -> str:
    """A damaged log has no words, so that it cannot hold up the tasks that are queued behind it."""
    with suppress(UnreadableLog, DecodeError):
        for item in _items(window, key):
            if item.body.HasField("message"):
                return terms.searched_text(item.body.message)
    return ""


def _items(window: Window, key: int) -> Iterator[pb.InboxItem]:
    if (task := window.task(key)) is None:
        return
    for recorded in window.events(task):
        yield from recorded.event.input_taken.items
    after, done = task.inbox_taken, False
    while not done:
        rows, done = window.read(INBOX, key, after)
        for after, payload in rows:  # noqa: B007
            yield pb.InboxItem.FromString(payload or b"")


def _index(batch: Batch, entries: Sequence[_Entry]) -> None:
    # Since they were read, another store may have indexed some of these, or a deletion may have taken them.
    # A repair may have queued a task again with other text, which the next step must read.
    rows = _LOCK.rows(batch.db, [each.key for each in entries])
    locked = {(key, bool(for_message), text) for key, for_message, text in rows}
    entries = [each for each in entries if (each.key, each.for_message, each.text) in locked]
    for for_message in {each.for_message for each in entries}:
        keys = [each.key for each in entries if each.for_message == for_message]
        batch.db.execute(
            delete(index_queue).where(_QUEUE.task_key.in_(keys), _QUEUE.for_message == for_message)
        )
    if pairs := sorted((term, each.key) for each in entries for term in each.terms):
        _ADD.run(batch.db, [(key, term) for term, key in pairs])
    times: dict[tuple[str, int], list[float]] = {}
    for each in entries:
        if each.namespace:
            times.setdefault((each.namespace, each.key // BLOCK_KEYS), []).append(each.created_at)
    if times:
        _widen_blocks(batch, [(*block, min(times[block]), max(times[block])) for block in sorted(times)])


def _widen_blocks(batch: Batch, rows: Sequence[tuple[str, int, float, float]]) -> None:
    on_sqlite = batch.db.dialect.name == "sqlite"
    least, greatest = (func.min, func.max) if on_sqlite else (func.least, func.greatest)
    new = (sqlite.insert(key_blocks) if on_sqlite else postgresql.insert(key_blocks)).values(rows)
    wider = {
        "earliest": least(key_blocks.c.earliest, new.excluded.earliest),
        "latest": greatest(key_blocks.c.latest, new.excluded.latest),
    }
    batch.db.execute(new.on_conflict_do_update(index_elements=["namespace", "block"], set_=wider))
