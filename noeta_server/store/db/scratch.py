"""Throwaway SQLite databases with the store's tables, for replays and for staging imports."""

import atexit
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from sqlalchemy import Connection, NullPool, StaticPool, create_engine

from noeta_server.store.db.tables import metadata

_PATH: ContextVar[Path | None] = ContextVar("scratch_path")


@cache
def _template() -> sqlite3.Connection:
    """Make an empty database to copy from, since copying tables is far quicker than creating them."""
    template = sqlite3.connect(":memory:", check_same_thread=False)
    atexit.register(template.close)
    metadata.create_all(create_engine("sqlite://", poolclass=StaticPool, creator=lambda: template))
    return template


def _connect() -> sqlite3.Connection:
    connection = sqlite3.connect(_PATH.get() or ":memory:", check_same_thread=False)
    # A scratch database is never read after a crash, so it need not reach the disk.
    connection.execute("PRAGMA synchronous=OFF")
    _template().backup(connection)
    return connection


# All scratch databases share one engine, since each new engine would compile every statement again.
_ENGINE = create_engine("sqlite://", poolclass=NullPool, creator=_connect)


@contextmanager
def scratch_database(path: Path | None = None) -> Iterator[Connection]:
    """Open an empty database in memory, or in a new file at `path`."""
    _PATH.set(path)
    with _ENGINE.connect() as db:
        yield db
