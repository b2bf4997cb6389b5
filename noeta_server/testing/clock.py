"""A test's clock, and the rule for when it jumps."""

import asyncio
import math
import time
from collections.abc import Callable
from datetime import timedelta

from noeta_server.rpc.server import RunningStore

_POLL_S = 0.002


class Clock:
    """It runs at the real speed between jumps, and never goes back."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def __call__(self) -> float:
        return time.monotonic() + self._offset

    def jump_to(self, at: float) -> None:
        self._offset += max(at - self(), 0)


class Timekeeper:
    """Moves the clock from one timer to the next, and only while no task is running or could run."""

    def __init__(self, clock: Clock, store: RunningStore, is_running: Callable[[], bool]) -> None:
        self.clock, self._store, self._is_running = clock, store, is_running
        self._moving = asyncio.Lock()

    async def skip_while_awaited(self) -> None:
        """Skip each wait that keeps a client from the outcome that it is waiting for."""
        while True:
            await asyncio.sleep(_POLL_S)
            if self._store.is_awaited and not self._is_running():
                async with self._moving:
                    lull = await self._store.read_lull()
                    if lull and lull.holds_up_clients and lull.next_at and not self._is_running():
                        self.clock.jump_to(lull.next_at)

    async def advance(self, by: float | timedelta) -> None:
        seconds = by.total_seconds() if isinstance(by, timedelta) else by
        if not 0 <= seconds < math.inf:
            raise ValueError(f"the clock cannot advance by {seconds} seconds; give 0 or more")
        async with self._moving:
            # Tasks first get to set their timers, so that the time counts towards those.
            next_at = await self._next_timer()
            end = self.clock() + seconds
            while next_at <= end:
                self.clock.jump_to(next_at)
                next_at = await self._next_timer()
            self.clock.jump_to(end)

    async def _next_timer(self) -> float:
        """Wait until nothing can run, and return when something next can."""
        while self._is_running() or (lull := await self._store.read_lull()) is None or self._is_running():
            await asyncio.sleep(_POLL_S)
        return lull.next_at or math.inf
