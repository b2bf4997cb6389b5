"""Sharing one read among callers who ask the same thing at once, such as a thousand watchers of one task."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from sqlalchemy import Connection

from noeta_server.store.db.database import Database, finished

_T = TypeVar("_T")


class SharedReads:
    """A caller joins only a read that has yet to begin, so it sees every commit made before it asked."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._queued: dict[Hashable, asyncio.Future[Any]] = {}

    async def read(self, work: Callable[..., _T], *args: Hashable) -> _T:
        """The result may be another caller's too, and must not be changed."""
        key = work, args
        reading = self._queued.get(key)
        if reading is None:

            def close(_: object = None) -> None:
                if self._queued.get(key) is reading:
                    del self._queued[key]

            def begin(db: Connection) -> _T:
                close()
                return work(db, *args)

            reading = self._queued[key] = asyncio.ensure_future(self._database.read(begin))
            reading.add_done_callback(close)
        result: _T = await finished(reading)
        return result
