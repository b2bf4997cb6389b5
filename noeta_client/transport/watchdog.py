"""Cuts a stream whose heartbeats have stopped. A live proxy answers pings, so keepalive cannot tell."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from threading import Lock
from typing import Any

import grpc

from noeta_client.contract import limits

_MISSED_HEARTBEATS = 3
_SWEEPS = 9
UNGUARDED: AbstractContextManager[None] = nullcontext()


def _allowed_s() -> float:
    return _MISSED_HEARTBEATS * limits.HEARTBEAT_S


class Silence(grpc.RpcError):
    """A stream has sent nothing for too long. An operation treats this as it does any broken connection."""

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.UNAVAILABLE

    def details(self) -> str:
        return f"it sent nothing for {_allowed_s():g} s"

    def trailing_metadata(self) -> Any:
        return ()


class Watchdog:
    """One timer for all of a client's reads, which runs only while some are waiting.

    Silence is counted in sweeps, so a blocked event loop or a suspended process adds little to it.
    """

    def __init__(self, call_later: Callable[[float, Callable[[], None]], Any]) -> None:
        self._call_later = call_later
        self._arming = Lock()
        self.timer: Any = None
        self.sweeps = 0
        # Each read that is waiting, and the count of sweeps when it began.
        self.waiting: dict[Guard, int] = {}

    def arm(self) -> None:
        with self._arming:
            if self.timer is None:
                self.timer = self._call_later(_allowed_s() / _SWEEPS, self._sweep)

    def close(self) -> None:
        if (timer := self.timer) is not None:
            timer.cancel()

    def _sweep(self) -> None:
        self.sweeps += 1
        for guard, since in self.waiting.copy().items():
            if self.sweeps - since > _SWEEPS and self.waiting.pop(guard, None) is not None:
                guard.call.cancel()
        # The timer is cleared first, so a read that begins on another thread is either seen below or arms it
        # itself.
        # The lock keeps a slow `arm` from storing this spent timer afterwards, which would end the sweeps.
        with self._arming:
            self.timer = None
        if self.waiting:
            self.arm()


class Guard:
    """Entered around each wait on one call. Raises Silence if the watchdog cut the call meanwhile."""

    __slots__ = ("_watchdog", "call")

    def __init__(self, watchdog: Watchdog, call: Any) -> None:
        self._watchdog = watchdog
        self.call = call

    @property
    def is_cut(self) -> bool:
        return self not in self._watchdog.waiting

    def __enter__(self) -> None:
        watchdog = self._watchdog
        watchdog.waiting[self] = watchdog.sweeps
        if watchdog.timer is None:
            watchdog.arm()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        was_cut = self._watchdog.waiting.pop(self, None) is None
        if was_cut and (error is None or isinstance(error, grpc.RpcError)):
            raise Silence from None
