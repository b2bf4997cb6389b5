"""Throwaway SQLite databases with the store's tables, for replays and for staging imports."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, create_engine
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable, ExecutableDDLElement

from noeta_server.store.tables import metadata


@contextmanager
def scratch_database(path: Path | None = None) -> Iterator[Connection]:
    """In memory, or in a new file. Nothing reads it after a crash, so it never waits for the disk."""
    url = URL.create("sqlite", database=str(path or ":memory:"))
    with create_engine(url, poolclass=NullPool, connect_args={"check_same_thread": False}).connect() as db:
        db.connection.executescript(f"PRAGMA synchronous=OFF; BEGIN; {_schema()}; COMMIT")
        yield db


@cache
def _schema() -> str:
    """Compiling it takes ten times as long as running it."""
    tables = metadata.tables.values()
    steps: list[ExecutableDDLElement] = [CreateTable(table) for table in tables]
    steps += [CreateIndex(index) for table in tables for index in table.indexes]
    return ";".join(str(step.compile(dialect=sqlite.dialect())) for step in steps)
