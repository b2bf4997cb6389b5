"""How open streams wait: until they are woken, a heartbeat is due, or the store stops."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from noeta_client.contract.limits import HEARTBEAT_S as HEARTBEAT_S
from noeta_client.errors import Unavailable

_STOPPING = "The store is stopping; call again"


class Streams:
    def __init__(self) -> None:
        self._sleeping: set[asyncio.Event] = set()
        self._polls: set[asyncio.Timeout] = set()
        self._closed = False

    async def wait(self, woken: asyncio.Event, seconds: float) -> None:
        """Return when the event is set or the time is up, and clear the event."""
        if not (woken.is_set() or self._closed):
            timer = asyncio.get_running_loop().call_later(seconds, woken.set)
            self._sleeping.add(woken)
            try:
                await woken.wait()
            finally:
                timer.cancel()
                self._sleeping.remove(woken)
        if self._closed:
            raise Unavailable(_STOPPING)
        woken.clear()

    @asynccontextmanager
    async def until_closed(self) -> AsyncIterator[None]:
        """Interrupt a long poll when the store stops."""
        if self._closed:
            raise Unavailable(_STOPPING)
        try:
            async with asyncio.timeout(None) as poll:
                self._polls.add(poll)
                try:
                    yield
                finally:
                    self._polls.remove(poll)
        except TimeoutError:
            raise Unavailable(_STOPPING) from None

    def close(self) -> None:
        """End the streams that would otherwise never let the server stop."""
        self._closed = True
        for woken in self._sleeping:
            woken.set()
        for poll in self._polls:
            poll.reschedule(0)
