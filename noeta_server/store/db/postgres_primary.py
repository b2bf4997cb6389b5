"""Finding the primary among a URL's hosts, and leaving a server that is no longer the primary.

asyncpg can take several hosts, but it tries them in turn under one timeout, so a host that hangs hides those
after it. It also takes the first primary that it meets, which may be one that has been replaced.
"""

import asyncio
import logging
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import asyncpg

from noeta_server.background import cancel_and_wait
from noeta_server.store.db.postgres_url import Host, PostgresUrl

if TYPE_CHECKING:
    from asyncpg import Connection

log = logging.getLogger(__name__)

DRIVER_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# How long slower hosts get once a primary has answered, and how often hosts are asked again while one hangs.
_ROUND_S = 0.25
# A transaction that takes this long starts a search for the primary.
_SLOW_S = 1.0
_ABOUT = """
SELECT pg_is_in_recovery() AS standby, current_setting('transaction_read_only') = 'on' AS read_only,
    pg_postmaster_start_time()::text AS started, pg_backend_pid() AS pid,
    current_setting('synchronous_standby_names') <> '' AS synchronous
"""
# Each promotion starts a timeline with a higher number, which is the first eight digits of a WAL file's name.
_TIMELINE = (
    "SELECT system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_control_system()"
)


class NoPrimary(ConnectionError):
    """The message says what was wrong with each host."""

    def __init__(self, failures: dict[Host, BaseException], url: PostgresUrl) -> None:
        causes = [(host.label, _explain(failures[host], url)) for host in url.hosts]
        super().__init__("; ".join(f"{label}: {cause}" if label else cause for label, cause in causes))
        self.silent = {host for host, error in failures.items() if isinstance(error, TimeoutError)}
        # Some server is up and could become the primary.
        self.failing_over = any(
            isinstance(error, _NotPrimary | asyncpg.CannotConnectNowError) for error in failures.values()
        )


class _NotPrimary(ConnectionError):
    pass


class _Server(NamedTuple):
    host: Host
    # This tells two servers apart when one host name moves from the first to the second.
    started: str


class _Answer(NamedTuple):
    connection: "Connection[Any]"
    server: _Server
    cluster: int
    timeline: int
    pooled: bool
    synchronous: bool


class Primary:
    """Opens every connection of a store, and keeps them all on one server."""

    def __init__(self, url: PostgresUrl) -> None:
        self._url = url
        self._server: _Server | None = None
        self._connections: set[Connection[Any]] = set()
        # The latest timeline that was seen in each cluster.
        self._timelines: dict[int, int] = {}
        self._busy_since: dict[object, float] = {}
        # Whether the last connection went through a pooler.
        self.pooled = False
        # Whether commits may have to wait for a standby. Once true, it stays so.
        self.synchronous = len(url.hosts) > 1

    async def connect(self, **options: Any) -> "Connection[Any]":
        """Connect to the primary. If that is another server than before, end the earlier connections."""
        answer = await self._search(options)
        if self._server not in (None, answer.server):
            log.warning("The PostgreSQL primary has moved or restarted: %s", answer.server.host.label)
            self.disconnect()
        self._server, self.pooled = answer.server, answer.pooled
        self._timelines[answer.cluster] = answer.timeline
        self.synchronous |= answer.synchronous
        self._connections.add(answer.connection)
        answer.connection.add_termination_listener(lambda _: self._connections.discard(answer.connection))
        return answer.connection

    async def probe(self) -> None:
        """Find the primary, and keep no connection to it."""
        (await self.connect(statement_cache_size=0)).terminate()

    def disconnect(self) -> None:
        """End every connection without waiting for the server. Statements that are under way fail at once."""
        while self._connections:
            self._connections.pop().terminate()

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """Tell `watch` that the store is waiting for the server."""
        key = object()
        self._busy_since[key] = time.monotonic()
        try:
            yield
        finally:
            del self._busy_since[key]

    async def watch(self) -> None:
        """Notice a primary that has frozen or been replaced without closing its connections.

        A slow transaction alone proves nothing. It is left to run if the same server takes a new connection.
        """
        while True:
            await asyncio.sleep(_SLOW_S / 2)
            if any(time.monotonic() - since > _SLOW_S for since in self._busy_since.values()):
                server = self._server
                try:
                    await self.probe()
                except NoPrimary as error:
                    if server and server == self._server and server.host in error.silent:
                        self.disconnect()

    async def _search(self, options: dict[str, Any]) -> _Answer:
        """Ask all hosts at once."""
        answers: list[_Answer] = []
        failures: dict[Host, BaseException] = dict.fromkeys(self._url.hosts, TimeoutError())

        async def ask(host: Host) -> None:
            try:
                answers.append(await self._ask(host, options))
            except (*DRIVER_FAILURES, ValueError, OverflowError) as error:
                failures[host] = error

        asking = {host: asyncio.create_task(ask(host)) for host in self._url.hosts}
        best = None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._url.connect_s):
                    while (await asyncio.wait(asking.values(), timeout=_ROUND_S))[1]:
                        if any(map(self._is_current, answers)):
                            await asyncio.wait(asking.values(), timeout=_ROUND_S)
                            break
                        # A standby may be promoted while the old primary keeps the search waiting.
                        for host, task in asking.items():
                            if task.done() and isinstance(
                                failures[host], _NotPrimary | ConnectionRefusedError
                            ):
                                asking[host] = asyncio.create_task(ask(host))
            await cancel_and_wait(asking.values())
            if current := list(filter(self._is_current, answers)):
                best = max(current, key=lambda each: (each.timeline, each.server == self._server))
                return best
            for answer in answers:
                failures[answer.server.host] = _NotPrimary("it is a former primary, which has been replaced")
            raise NoPrimary(failures, self._url)
        finally:
            for task in asking.values():
                task.cancel()
            for answer in answers:
                if answer is not best:
                    answer.connection.terminate()

    def _is_current(self, answer: _Answer) -> bool:
        return answer.timeline >= self._timelines.get(answer.cluster, 0)

    async def _ask(self, host: Host, options: dict[str, Any]) -> _Answer:
        connection = await asyncpg.connect(
            host.dsn, timeout=self._url.connect_s, **self._url.options, **options
        )
        try:
            # Only within a transaction does a pooler keep a client on one server connection. A context
            # manager would try to roll back when this is cancelled, and so wait for a server that hangs.
            await connection.execute("BEGIN")
            (about,) = await connection.fetch(_ABOUT)
            if about["standby"]:
                raise _NotPrimary("it is a standby, and a store needs the primary")
            if about["read_only"] and self._url.must_be_writable:
                raise _NotPrimary("it is read-only")
            cluster, timeline = (await connection.fetch(_TIMELINE))[0] if self._url.hosts[1:] else (0, "0")
            await connection.execute("COMMIT")
        except BaseException:
            connection.terminate()
            raise
        # A pooler tells its clients a process id that is not the real server's.
        pooled = about["pid"] != connection.get_server_pid()
        server = _Server(host, about["started"])
        return _Answer(connection, server, cluster, int(timeline, 16), pooled, about["synchronous"])


def _explain(error: BaseException, url: PostgresUrl) -> str:
    text = str(error).partition("\n")[0] or type(error).__name__
    match error:
        case TimeoutError():
            return f"no answer within {url.connect_s:g} s"
        case ConnectionRefusedError():
            return "the connection was refused"
        case ssl.SSLCertVerificationError():
            text = f"its TLS certificate was rejected ({error.verify_message.rstrip('.')})"
            if url.binds_channel:
                text += ", and the driver needs a verified certificate in place of channel_binding=require"
            return f"{text}; check sslrootcert and the host's name"
        case asyncpg.ClientConfigurationError() if "root certificate" in text:
            return f"{text}; give sslrootcert=FILE, or sslrootcert=system for a public authority"
        case ValueError() | OverflowError() if not isinstance(error, asyncpg.ClientConfigurationError):
            # Such a message may quote a piece of the URL.
            return "the host or port is malformed"
    return text
