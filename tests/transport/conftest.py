import asyncio

import pytest

from noeta_server.store.db import sqlite


class SlowDisk:
    """After `stall()`, transactions wait before they begin, until `resume()`."""

    def __init__(self):
        self.waiting, self.moving = asyncio.Event(), asyncio.Event()
        self.resume = self.moving.set
        self.stall = self.moving.clear
        self.resume()


@pytest.fixture
def disk(monkeypatch):
    slow, write = SlowDisk(), sqlite._Sqlite.write

    async def held(self, *args, **options):
        if not slow.moving.is_set():
            slow.waiting.set()
            await slow.moving.wait()
        return await write(self, *args, **options)

    monkeypatch.setattr(sqlite._Sqlite, "write", held)
    return slow
