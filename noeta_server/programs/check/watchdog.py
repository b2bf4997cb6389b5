"""Breaking off an app's code that never gives the event loop back, such as `while True: pass`."""

import asyncio
import signal
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from types import FrameType
from typing import NoReturn, Self

# Code may catch the interruption, so it is repeated this often, and this many times.
_REPEAT_S = 0.05
_MOST_REPEATS = 20


class Hung(Exception):
    """Its text says for how long the code ran, and where it was."""


class _Interruption(BaseException):
    """It is no Exception, so that ordinary handlers in an app let it through."""


class Watchdog:
    """It uses SIGALRM, so it works only on the main thread. Waiting for the store does not set it off."""

    def __init__(self, seconds: float, give_up: Callable[[str], NoReturn]) -> None:
        """`give_up` must end the process. It is called if the code cannot be broken off."""
        self._seconds, self._give_up = seconds, give_up
        self._loop = asyncio.get_running_loop()
        self._guarded: asyncio.Timeout | None = None
        self._subject = self._stuck = ""
        self._repeats = 0

    def __enter__(self) -> Self:
        self._earlier_handler = signal.signal(signal.SIGALRM, self._interrupt)
        self._postpone()
        return self

    def __exit__(self, *_: object) -> None:
        self._next.cancel()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._earlier_handler)

    @asynccontextmanager
    async def guard(self, subject: str) -> AsyncIterator[None]:
        """Raises Hung in place of whatever else came of the block, if it had to be interrupted."""
        self._subject, self._stuck, self._repeats = subject, "", 0
        try:
            async with asyncio.timeout(None) as self._guarded:
                yield
        except (Exception, _Interruption):
            if not self._stuck:
                raise
        finally:
            self._guarded = None
        if self._stuck:
            raise Hung(self._stuck)

    def _postpone(self) -> None:
        """The alarm goes off only if the loop is kept from calling this again."""
        period = self._seconds / 10
        signal.setitimer(signal.ITIMER_REAL, self._seconds + period, _REPEAT_S)
        self._next = self._loop.call_later(period, self._postpone)

    def _cancel(self, guarded: asyncio.Timeout) -> None:
        if guarded is self._guarded:
            guarded.reschedule(0)

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        if (guarded := self._guarded) is None:
            return
        if not self._stuck:
            last = traceback.extract_stack(frame, 1)[0]
            place = f"{Path(last.filename).name}, line {last.lineno}"
            self._stuck = f"the code ran for {self._seconds:g} s without waiting ({place})"
            # The interruption may be lost in a callback of the loop, leaving the block waiting for ever.
            self._loop.call_soon_threadsafe(self._cancel, guarded)
        self._repeats += 1
        if self._repeats > _MOST_REPEATS:
            self._give_up(f"in {self._subject}, {self._stuck}, and could not be stopped")
        raise _Interruption
