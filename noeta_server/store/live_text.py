"""Live text between stores that share a database, through an unlogged table that keeps it for seconds."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Self

import msgspec
from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    DateTime,
    LargeBinary,
    MetaData,
    Table,
    Text,
    delete,
    func,
    insert,
    select,
)

from noeta_client import v1 as pb
from noeta_server.background import cancel_and_wait
from noeta_server.store.replicas import forever
from noeta_server.store.txn.rows import Name

if TYPE_CHECKING:
    from noeta_server.store.db.postgres import Postgres

_POLL_S = 0.05
_KEPT_S = 2.0
# A row with no task id lists tasks that its sender watches. All are listed again before such a row expires.
_LIST_AGAIN_S = 1.0

_Piece = tuple[int, datetime]
_Watches = list[tuple[Name, int]]

# Only PostgreSQL has this table, so it is not declared with the others.
_pieces = Table(
    "live_text",
    MetaData(),
    Column("id", BigInteger, primary_key=True),
    Column("at", DateTime(timezone=True)),
    Column("sender", Text),
    Column("namespace", Text),
    Column("task_id", Text),
    Column("payload", LargeBinary),
)


class SharedText:
    """`watched` gives the audience of each task that is watched here. `deliver` takes other stores' text."""

    def __init__(
        self,
        database: "Postgres",
        watched: Callable[[], Mapping[Name, int]],
        deliver: Callable[[str, pb.LiveText], None],
    ) -> None:
        self._database, self._watched, self._deliver = database, watched, deliver
        self._id = secrets.token_hex(4)
        # The pieces that have been delivered and are still in the table. A failover or a crash empties the
        # table and starts its ids again, so a piece is known by its id and its time together.
        self._seen: set[_Piece] = set()
        self._listed: dict[Name, int] = {}
        self._listed_all_at = self._read_lists_at = 0.0
        # Other stores' lists that are still in the table, with their senders, and what they add up to.
        self._lists: dict[_Piece, tuple[str, _Watches]] = {}
        self._elsewhere: dict[Name, int] = {}

    async def __aenter__(self) -> Self:
        self._jobs = [asyncio.create_task(forever(job)) for job in (self._list, self._fetch, self._expire)]
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(self._jobs)

    async def share(self, namespace: str, texts: Iterable[pb.LiveText]) -> None:
        rows = [
            {
                "sender": self._id,
                "namespace": namespace,
                "task_id": text.task_id,
                "payload": text.SerializeToString(),
            }
            for text in texts
            if text.task_id and "\0" not in text.task_id
        ]
        if rows:
            await self._database.write_aside(lambda db: db.execute(insert(_pieces), rows))

    async def watched_elsewhere(self) -> Mapping[Name, int]:
        """The audience of each task that has watchers on other stores."""
        if time.monotonic() > self._read_lists_at + _POLL_S:
            self._read_lists_at = time.monotonic()
            lists = await self._database.read(self._read_lists, self._lists)
            if lists.keys() != self._lists.keys():
                newest = {(sender, name): n for sender, watches in lists.values() for name, n in watches}
                self._lists, self._elsewhere = lists, {}
                for (_, name), audience in newest.items():
                    self._elsewhere[name] = self._elsewhere.get(name, 0) + audience
        return self._elsewhere

    def _read_lists(
        self, db: Connection, known: dict[_Piece, tuple[str, _Watches]]
    ) -> dict[_Piece, tuple[str, _Watches]]:
        """Return the other stores' lists, oldest first."""
        others = select(_pieces.c.id, _pieces.c.at).where(
            _pieces.c.task_id == "", _pieces.c.sender != self._id
        )
        rows = [(id, at) for id, at in db.execute(others.order_by(_pieces.c.id))]
        lists = dict(known)
        if ids := [id for id, at in rows if (id, at) not in known]:
            new = others.add_columns(_pieces.c.sender, _pieces.c.payload).where(_pieces.c.id.in_(ids))
            for id, at, sender, payload in db.execute(new):
                lists[id, at] = sender, msgspec.msgpack.decode(payload, type=_Watches)
        return {row: lists[row] for row in rows if row in lists}

    async def _list(self) -> None:
        """Tell the other stores which tasks are watched here."""
        await asyncio.sleep(_POLL_S)
        if time.monotonic() > self._listed_all_at + _LIST_AGAIN_S:
            self._listed_all_at, self._listed = time.monotonic(), {}
        watched = dict(self._watched())
        if watched != self._listed and (news := list(watched.items() - self._listed.items())):
            row = {
                "sender": self._id,
                "namespace": "",
                "task_id": "",
                "payload": msgspec.msgpack.encode(news),
            }
            await self._database.write_aside(lambda db: db.execute(insert(_pieces), row))
        self._listed = watched

    async def _fetch(self) -> None:
        await asyncio.sleep(_POLL_S)
        watched = set(self._watched())
        self._seen, unseen = await self._database.read(self._unseen, watched) if watched else (set(), [])
        for namespace, payload in unseen:
            self._deliver(namespace, pb.LiveText.FromString(payload))

    def _unseen(self, db: Connection, watched: set[Name]) -> tuple[set[_Piece], list[tuple[str, bytes]]]:
        """Return all pieces of the watched tasks, and the namespace and payload of each new one."""
        columns = _pieces.c.id, _pieces.c.at, _pieces.c.namespace, _pieces.c.task_id
        listed = db.execute(select(*columns).where(_pieces.c.sender != self._id))
        pieces = {(id, at) for id, at, namespace, task_id in listed if (namespace, task_id) in watched}
        ids = [id for id, _ in pieces - self._seen]
        # One runner sends a task's text, one call at a time, so its rows commit in the order of their ids.
        wanted = select(_pieces.c.namespace, _pieces.c.payload).where(_pieces.c.id.in_(ids))
        return pieces, [tuple(row) for row in db.execute(wanted.order_by(_pieces.c.id))] if ids else []

    async def _expire(self) -> None:
        await asyncio.sleep(_KEPT_S)
        stale = select(_pieces.c.id).where(_pieces.c.at < func.now() - timedelta(seconds=_KEPT_S))
        await self._database.write_aside(
            lambda db: db.execute(
                delete(_pieces).where(_pieces.c.id.in_(stale.with_for_update(skip_locked=True)))
            )
        )
