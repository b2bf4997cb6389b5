"""A SQLite file, which one store owns."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from sqlite3 import SQLITE_ERROR
from typing import Concatenate, ParamSpec, TypeVar

import filelock
from sqlalchemy import URL, Connection, create_engine, event, exc, make_url
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from noeta_server.store.db.database import CannotOpen, Database, finished, unavailable
from noeta_server.store.db.schema import NewerSchema, check_revision, migrate
from noeta_server.store.db.statements import control

_T = TypeVar("_T")
_P = ParamSpec("_P")

# Statements run on the event loop, so they must not wait long for another program's lock.
_WRITE_WAIT_S = 0.05
_READERS = 4
# A commit that is quicker than this runs on the event loop, since a hop to a thread would cost as much.
_QUICK_COMMIT_S = 0.001
_WRITER_PRAGMAS = ("synchronous=FULL", "fullfsync=ON", "cache_size=-32768", "journal_size_limit=67108864")

# For each None, bytes or bool that it binds, sqlite3 searches for an adapter, and a failed search is slow:
# it took a sixth of the time of an append. These adapters are built-in functions that change nothing stored.
sqlite3.register_adapter(type(None), {None: None}.get)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(bool, int)


@asynccontextmanager
async def open_sqlite(db_url: str) -> AsyncIterator[Database]:
    path = _sqlite_path(db_url)
    async with AsyncExitStack() as stack:
        try:
            stack.enter_context(_sole_owner(path))
            writer = stack.enter_context(_writing_connection(path))
        except (OSError, exc.DBAPIError, NewerSchema) as error:
            raise CannotOpen(f"Cannot open the database {path}: {getattr(error, 'orig', error)}") from None
        readers = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(path)),
            pool_size=_READERS,
            max_overflow=0,
            pool_timeout=None,
        )
        stack.push_async_callback(readers.dispose)
        yield _Sqlite(writer, stack.enter_context(ThreadPoolExecutor(1, "noeta-commit")), readers)


def _sqlite_path(db_url: str) -> Path:
    try:
        url = make_url(db_url)
    except (exc.ArgumentError, ValueError):
        raise CannotOpen("The database URL is malformed; give one like sqlite:///PATH") from None
    if url.get_backend_name() != "sqlite":
        raise CannotOpen(
            f"The database {url.get_backend_name()!r} is not supported; give sqlite:///PATH or postgresql://..."
        )
    if not url.database or url.database == ":memory:":
        raise CannotOpen("A database in memory is not durable; give sqlite:///PATH")
    return Path(url.database).expanduser().resolve()


@contextmanager
def _sole_owner(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(f"{path}.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise CannotOpen(f"Another store is using {path}; stop it, or give another database") from None
    with held:
        if not path.exists():
            path.touch(0o600)
        yield


def _tune(connection: DBAPIConnection, _: object) -> None:
    for pragma in _WRITER_PRAGMAS:
        connection.cursor().execute(f"PRAGMA {pragma}")


@contextmanager
def _writing_connection(path: Path) -> Iterator[Connection]:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "check_same_thread": False, "timeout": _WRITE_WAIT_S},
        hide_parameters=True,
    )
    event.listen(engine, "connect", _tune)
    try:
        with engine.connect() as db:
            current = check_revision(db)
            # This affects only a new file. With the default 4 KiB pages, events leave a fifth of each page
            # unused.
            db.exec_driver_sql("PRAGMA page_size=8192")
            db.exec_driver_sql("PRAGMA journal_mode=WAL")
            if not current:
                db.exec_driver_sql("BEGIN IMMEDIATE")
                migrate(db)
            db.commit()
            yield db
    finally:
        engine.dispose()


class _Sqlite:
    autocommits = False

    def __init__(self, writer: Connection, committer: ThreadPoolExecutor, readers: AsyncEngine) -> None:
        self._writer, self._committer, self._readers = writer, committer, readers
        self._commit_s = 0.0
        self._data_version: int | None = None

    def written_by_others(self, db: Connection) -> bool:
        # No second store can open the file, but another program can, such as the sqlite3 shell.
        before, self._data_version = self._data_version, control(db, "PRAGMA data_version")[0][0]
        return bool(self._data_version != before)

    def now(self) -> float:
        return time.time()

    def _commit(self) -> None:
        began = time.perf_counter()
        control(self._writer, "COMMIT")
        self._commit_s = time.perf_counter() - began

    async def write(self, work: Callable[[Connection], _T], *, alone: bool = False) -> _T:
        # Statements run on the event loop, and only the commit moves to a thread to wait for the disk. In a
        # thread, a statement would have to take the GIL again for every row.
        db = self._writer
        try:
            # The transaction is begun in plain SQL, because SQLAlchemy's bookkeeping would slow every step.
            control(db, "BEGIN IMMEDIATE")
            changes = db.connection.total_changes
            result = work(db)
            if db.connection.total_changes == changes:
                control(db, "COMMIT")
            elif alone and self._commit_s < _QUICK_COMMIT_S:
                self._commit()
            else:
                await asyncio.get_running_loop().run_in_executor(self._committer, self._commit)
        except Exception as error:
            # After a failed commit only a new connection is sure to be outside any transaction.
            db.invalidate()
            self._data_version = None
            db.rollback()
            _raise_if_outage(error)
            raise
        return result

    async def read(
        self, work: Callable[Concatenate[Connection, _P], _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        def in_snapshot(db: Connection) -> _T:
            db.begin()
            control(db, "BEGIN")
            return work(db, *args, **kwargs)

        async def run() -> _T:
            async with self._readers.connect() as db:
                return await db.run_sync(in_snapshot)

        try:
            return await finished(asyncio.ensure_future(run()))
        except exc.DBAPIError as error:
            _raise_if_outage(error)
            raise


def _raise_if_outage(error: Exception) -> None:
    """Raise Unavailable for a failure that may pass, such as a full disk.

    Python raises the same exception type for a faulty statement, which would fail again if it were resent.
    """
    if isinstance(error, exc.OperationalError) and getattr(error.orig, "sqlite_errorcode", 0) != SQLITE_ERROR:
        raise unavailable(error.orig) from error
