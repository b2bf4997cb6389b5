"""A PostgreSQL database, which any number of stores may share, directly or through pgbouncer."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine, exc
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.util import greenlet_spawn

from noeta_client.errors import NoetaError, Unavailable
from noeta_server.background import cancel_and_wait
from noeta_server.store.db.database import CannotOpen, finished, unavailable
from noeta_server.store.db.postgres_primary import DRIVER_FAILURES, NoPrimary, Primary
from noeta_server.store.db.postgres_standby import commit_on_standby
from noeta_server.store.db.postgres_url import BadUrl, parse_url
from noeta_server.store.db.schema import NewerSchema, check_revision, migrate

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_P = ParamSpec("_P")

_READERS = 4
# How long a store that starts during a failover waits for a primary, and how often it looks.
_FAILOVER_S, _FAILOVER_POLL_S = 30.0, 0.25
_STATEMENT_S = 60.0
_CLOCK_CHECK_S = 0.5
# Any number that other users of the database are unlikely to pick: "noeta" in ASCII.
_MIGRATION_LOCK = 0x6E6F657461
# SQLSTATEs which mean that another store got there first: a deadlock, a serialization failure, a held row.
_RACES = ("40P01", "40001", "55P03")
_MAX_RACES = 10
# A duplicate key can be such a race too, but then the next try sees the other store's row and avoids it.
_DUPLICATE_KEY = "23505"
_MAX_DUPLICATES = 2
# SQLSTATEs that mean an outage: a lost connection, a lack of resources, an operator's action, a system error,
# a read-only standby, an idle transaction's timeout, a refused login or a missing database.
_OUTAGES = ("08", "53", "57", "58", "25006", "25P03", "28", "3D")
_SESSION = {
    # A store that freezes in a transaction must not keep its rows from the others.
    "idle_in_transaction_session_timeout": "15s",
    # A prepared statement keeps its plan. A table scan chosen for a new table would be slow once it has
    # grown.
    "enable_seqscan": "off",
    "jit": "off",
}
_FAILURES = (exc.DBAPIError, *DRIVER_FAILURES)
_CHECK = """
SELECT extract(epoch FROM clock_timestamp()), current_setting('synchronous_standby_names') <> '',
    pg_is_in_recovery()
"""


class _Pool(NamedTuple):
    engine: AsyncEngine
    # Callers queue here. SQLAlchemy's own queue wakes nobody when a connection fails to open.
    turns: asyncio.Semaphore


class Postgres:
    def __init__(self, primary: Primary) -> None:
        self._primary = primary
        # Behind a pooler in transaction mode, a session keeps no prepared statements and cannot LISTEN.
        self.pooled = primary.pooled
        self._writer = self._pool(1, "READ COMMITTED")
        self._readers = self._pool(_READERS, "REPEATABLE READ")
        self._aside = self._pool(1, "READ COMMITTED")
        self._clock_offset = time.time() - time.monotonic()

    @property
    def autocommits(self) -> bool:
        # A pooler needs a transaction to keep a statement on the server that prepared it, and a standby's
        # confirmation is read from COMMIT.
        return not self.pooled and not self._primary.synchronous

    def written_by_others(self, db: Connection) -> bool:
        return True

    def now(self) -> float:
        """Return the database's time.

        If each store used its own clock, they would disagree on when a lease ends.
        """
        return time.monotonic() + self._clock_offset

    def _check_server(self, db: Connection) -> None:
        """Read the server's clock, and what else may change while a connection stays open."""
        before = time.monotonic()
        seconds, synchronous, standby = db.exec_driver_sql(_CHECK).one()
        if standby:
            # A pooler has moved to a standby, and kept its clients connected.
            self._primary.disconnect()
            raise ConnectionError("the server has become a standby")
        self._primary.synchronous |= synchronous
        told = float(seconds)
        # The database read its clock at some moment during the call, so a smaller change is only noise.
        self._clock_offset = min(max(self._clock_offset, told - time.monotonic()), told - before)

    async def prepare(self) -> None:
        await self._transact(self._writer, _prepare)
        await self._transact(self._writer, self._check_server)

    async def follow_clock(self) -> None:
        while True:
            await asyncio.sleep(_CLOCK_CHECK_S)
            with suppress(Unavailable):
                await self.write_aside(self._check_server)

    def _pool(self, size: int, isolation: str) -> _Pool:
        options: dict[str, Any] = {"async_creator_fn": self._primary.connect, "command_timeout": _STATEMENT_S}
        if self.pooled:
            options |= {
                "statement_cache_size": 0,
                "prepared_statement_cache_size": 0,
                "prepared_statement_name_func": str,
            }
        else:
            options |= {
                "server_settings": _SESSION,
                "prepared_statement_cache_size": 500,
            }
        engine = create_async_engine(
            "postgresql+asyncpg://",
            connect_args=options,
            isolation_level=isolation,
            pool_size=size,
            max_overflow=0,
            hide_parameters=True,
        )
        return _Pool(engine, asyncio.Semaphore(size))

    async def write(self, work: Callable[[Connection], _T], *, alone: bool = False) -> _T:
        return await self._transact(self._writer, partial(self._confirmed, work))

    async def write_aside(self, work: Callable[[Connection], _T]) -> _T:
        """Write on a separate connection.

        This is for notifications and live text, which must not delay the writer.
        """
        return await finished(asyncio.ensure_future(self._transact(self._aside, work)))

    async def read(
        self, work: Callable[Concatenate[Connection, _P], _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        def answer(db: Connection) -> _T:
            try:
                return work(db, *args, **kwargs)
            except NoetaError:
                # A refusal tells of the data too, such as that a task has been deleted.
                self._confirm(db)
                raise

        reading = self._transact(self._readers, partial(self._confirmed, answer))
        return await finished(asyncio.ensure_future(reading))

    def _confirmed(self, work: Callable[[Connection], _T], db: Connection) -> _T:
        result = work(db)
        self._confirm(db)
        return result

    def _confirm(self, db: Connection) -> None:
        if self._primary.synchronous:
            commit_on_standby(db)

    async def listen(self, channel: str, hear: Callable[[str], None], listening: Callable[[], None]) -> None:
        """Pass on notifications until the connection is lost."""
        lost = asyncio.Event()
        try:
            connection = await self._primary.connect()
            try:
                connection.add_termination_listener(lambda _: lost.set())
                await connection.add_listener(
                    channel, lambda _connection, _pid, _channel, payload: hear(str(payload))
                )
                listening()
                await lost.wait()
            finally:
                connection.terminate()
        except _FAILURES as error:
            raise unavailable(_cause(error)) from None

    async def close(self) -> None:
        self._primary.disconnect()
        for pool in (self._writer, self._readers, self._aside):
            await pool.engine.dispose()

    async def _transact(self, pool: _Pool, work: Callable[[Connection], _T]) -> _T:
        with self._primary.awaited():
            return await _transact(pool, work)


async def _transact(pool: _Pool, work: Callable[[Connection], _T]) -> _T:
    races = duplicates = 0
    while True:
        try:
            async with pool.turns:
                # The engine's async methods would start a greenlet for each of their five steps.
                return await greenlet_spawn(_in_transaction, pool.engine.sync_engine, work)
        except _FAILURES as error:
            state = _sqlstate(error)
            if state == _DUPLICATE_KEY and (duplicates := duplicates + 1) <= _MAX_DUPLICATES:
                continue
            if state in _RACES and (races := races + 1) <= _MAX_RACES:
                # The first retry is immediate, and waits for the contested row's lock. Later ones pause at
                # random, to break a tie.
                await asyncio.sleep(random.uniform(0, 0.002 * (races - 1) ** 2))
                continue
            if state and state not in _RACES and not state.startswith(_OUTAGES):
                raise
            if state not in _RACES:
                await pool.engine.dispose()  # Its other connections are as dead as this one.
            raise unavailable(_cause(error)) from error


def _in_transaction(engine: Engine, work: Callable[[Connection], _T]) -> _T:
    with engine.connect() as db, db.begin():
        return work(db)


def _sqlstate(error: BaseException) -> str:
    return getattr(getattr(error, "orig", error), "sqlstate", None) or ""


def _cause(error: BaseException) -> str:
    """Describe an error by its first line only, because later lines may quote a row's data."""
    original = getattr(error, "orig", error)
    return str(original.__cause__ or original).partition("\n")[0] or type(original).__name__


def _prepare(db: Connection) -> None:
    if not check_revision(db):
        # Stores that start together take turns, and all but the first find nothing left to do.
        db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        migrate(db)


async def _open(primary: Primary) -> Postgres:
    await primary.probe()
    database = Postgres(primary)
    try:
        await database.prepare()
    except BaseException:
        await database.close()
        raise
    return database


async def _open_after_failover(primary: Primary) -> Postgres:
    """Open the database, and wait a while for a primary if a failover seems to be under way."""
    deadline, warned = time.monotonic() + _FAILOVER_S, False
    while True:
        try:
            return await _open(primary)
        except (NoPrimary, Unavailable) as error:
            if time.monotonic() > deadline or (isinstance(error, NoPrimary) and not error.failing_over):
                raise
            if not warned:
                log.warning("Waiting up to %g s for a PostgreSQL primary: %s", _FAILOVER_S, error)
                warned = True
        await asyncio.sleep(_FAILOVER_POLL_S)


@asynccontextmanager
async def open_postgres(db_url: str) -> AsyncIterator[Postgres]:
    async with AsyncExitStack() as stack:
        try:
            url = parse_url(db_url)
            primary = Primary(url)
            stack.push_async_callback(cancel_and_wait, [asyncio.create_task(primary.watch())])
            database = await (_open_after_failover if len(url.hosts) > 1 else _open)(primary)
        except (BadUrl, NoPrimary) as error:
            raise CannotOpen(f"Cannot open the PostgreSQL database: {error}; check --db") from None
        except (NewerSchema, Unavailable, exc.DBAPIError) as error:
            raise CannotOpen(f"Cannot open the PostgreSQL database: {_cause(error)}") from None
        stack.push_async_callback(database.close)
        stack.push_async_callback(cancel_and_wait, [asyncio.create_task(database.follow_clock())])
        yield database
