"""Stopping an in-process runner at a chosen point, and losing a chosen reply."""

import asyncio
import inspect
import itertools

from noeta_client.errors import Unavailable
from noeta_server.runner.appender import Appender
from noeta_server.store import Store


class Tripwire:
    """Counts the moments before and after each of a runner's appends, and hangs it at one of them."""

    def __init__(self, monkeypatch):
        submit = Appender.submit

        async def watched(appender, entry):
            await self.point()
            result = await submit(appender, entry)
            await self.point()
            return result

        monkeypatch.setattr(Appender, "submit", watched)
        self.arm(None)

    def arm(self, point):
        self._target, self._count, self.tripped = point, itertools.count(), asyncio.Event()

    async def point(self):
        if next(self._count) == self._target:
            self.tripped.set()
            await asyncio.Event().wait()

    async def trips_before(self, work):
        """Whether the wire trips before `work`, a task, is done."""
        tripped = asyncio.ensure_future(self.tripped.wait())
        await asyncio.wait([work, tripped], return_when=asyncio.FIRST_COMPLETED)
        tripped.cancel()
        return self.tripped.is_set()


class LostReply:
    """Lets one of the store's calls do its work, and then fails it as if its reply had been lost."""

    def __init__(self, monkeypatch):
        for name, method in inspect.getmembers(Store, inspect.iscoroutinefunction):
            if not name.startswith("_") and name != "can_write":
                monkeypatch.setattr(Store, name, self._losing(method))
        self.arm(None)

    def arm(self, number):
        self._target, self._count, self.lost = number, itertools.count(), False

    def _losing(self, method):
        async def call(*args, **kwargs):
            result = await method(*args, **kwargs)
            if next(self._count) == self._target:
                self.lost = True
                raise Unavailable("the reply was lost")
            return result

        return call
