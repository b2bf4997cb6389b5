"""Stopping an in-process runner at a chosen append."""

import asyncio
import itertools

from noeta_server.runner.appender import Appender


class Tripwire:
    """Counts the moments before and after each of a runner's appends, and hangs it at one of them."""

    def __init__(self, monkeypatch):
        submit = Appender.submit

        async def watched(appender, entry):
            await self._point()
            result = await submit(appender, entry)
            await self._point()
            return result

        monkeypatch.setattr(Appender, "submit", watched)
        self.arm(None)

    def arm(self, point):
        self._target, self._count, self.tripped = point, itertools.count(), asyncio.Event()

    async def _point(self):
        if next(self._count) == self._target:
            self.tripped.set()
            await asyncio.Event().wait()

    async def trips_before(self, work):
        """Whether the wire trips before `work`, a task, is done."""
        tripped = asyncio.ensure_future(self.tripped.wait())
        await asyncio.wait([work, tripped], return_when=asyncio.FIRST_COMPLETED)
        tripped.cancel()
        return self.tripped.is_set()
