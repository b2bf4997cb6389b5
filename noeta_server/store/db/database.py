"""What the store needs of a database. Transactions are plain functions, which every database shares."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from sqlalchemy import Connection

from noeta_client.errors import Unavailable

_T = TypeVar("_T")
_P = ParamSpec("_P")


class CannotOpen(Exception):
    """The database cannot be opened. The message is one line that says what to do."""


class Database(Protocol):
    """Each call is one transaction, and raises Unavailable if the database fails it."""

    @property
    def autocommits(self) -> bool:
        """Whether a write may use `Statement.autocommit` to save round trips."""

    def written_by_others(self, db: Connection) -> bool:
        """Whether another connection may have committed since the last write that asked this."""

    def now(self) -> float:
        """Return the time on the clock that all of this database's stores share."""

    async def write(self, work: Callable[[Connection], _T], *, alone: bool = False) -> _T:
        """Returns once the commit is durable. Only one call may be under way; `work` may be run again.

        `alone` says that the store has nothing else to do meanwhile.
        """

    async def read(
        self, work: Callable[Concatenate[Connection, _P], _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        """Run `work` in a read-only transaction that sees one snapshot."""


def is_postgres(db_url: str) -> bool:
    return db_url.partition("://")[0].partition("+")[0].lower() in ("postgresql", "postgres")


async def finished(reading: "asyncio.Future[_T]") -> _T:
    """Await a read.

    Cancelling a statement would break its connection, so a cancel waits for the read to end.
    """
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        await asyncio.shield(asyncio.gather(reading, return_exceptions=True))
        raise


def unavailable(cause: object) -> Unavailable:
    return Unavailable(f"The store's database failed ({cause}); send the request again")
