"""Copying a SQLite database while the store serves."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

from noeta_client.errors import Internal, InvalidRequest
from noeta_server.store.db.database import Database


async def copy_to(database: Database, target: Path) -> None:
    url = await database.read(lambda db: db.engine.url)
    if url.get_backend_name() != "sqlite" or not url.database:
        raise InvalidRequest("Only a SQLite store makes its own backups; use pg_dump, or `noeta export`")
    try:
        await asyncio.to_thread(_copy, url.database, target)
    except sqlite3.OperationalError as error:
        raise Internal(f"The store could not make the copy ({error}); check the room in its TMPDIR") from None


def _copy(source: str, target: Path) -> None:
    # The copy is made in one step, which is one read transaction. In WAL mode that blocks no writer.
    with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)
