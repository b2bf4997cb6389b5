"""The clients that a stack gives: the ordinary ones, with a hand on the clock."""

from collections.abc import Callable, Coroutine
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from anyio.from_thread import BlockingPortal

from noeta_client import Client, SyncClient
from noeta_client.connection import Target, sync_channel
from noeta_server.testing.clock import Timekeeper
from noeta_server.testing.replays import Divergences

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _checked(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["StackClient", _P], Coroutine[Any, Any, _T]]:
    @wraps(method)
    async def checked(self: "StackClient", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        result = await method(self, *args, **kwargs)
        self.divergences.check()
        return result

    return checked


def _checked_sync(
    method: Callable[Concatenate[Any, _P], _T],
) -> Callable[Concatenate["SyncStackClient", _P], _T]:
    @wraps(method)
    def checked(self: "SyncStackClient", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        result = method(self, *args, **kwargs)
        self._twin.divergences.check()
        return result

    return checked


class StackClient(Client):
    def __init__(self, target: Target, timekeeper: Timekeeper, divergences: Divergences) -> None:
        super().__init__(target.address, token=target.token)
        # The session would otherwise use the TLS settings in the developer's variables.
        self._session.target = target
        self.token, self.divergences, self._timekeeper = target.token, divergences, timekeeper

    def now(self) -> float:
        """The time on the stack's clock, in seconds since the epoch."""
        return self._timekeeper.clock()

    async def advance(self, by: float | timedelta = 0) -> None:
        """Let this many seconds pass. Whatever falls due runs, in order, until it has to wait again."""
        await self._timekeeper.advance(by)
        self.divergences.check()

    ask = _checked(Client.ask)
    run = _checked(Client.run)
    wait = _checked(Client.wait)


class SyncStackClient(SyncClient):
    def __init__(self, twin: StackClient, portal: BlockingPortal) -> None:
        channel = sync_channel(Target(twin.address))
        super().__init__(twin.address, token=twin.token, channel=channel)
        self._own_channel = channel
        self.token, self._twin, self._portal = twin.token, twin, portal

    def now(self) -> float:
        """The time on the stack's clock, in seconds since the epoch."""
        return self._twin.now()

    def advance(self, by: float | timedelta = 0) -> None:
        """Let this many seconds pass. Whatever falls due runs, in order, until it has to wait again."""
        self._portal.call(self._twin.advance, by)

    ask = _checked_sync(SyncClient.ask)
    run = _checked_sync(SyncClient.run)
    wait = _checked_sync(SyncClient.wait)
