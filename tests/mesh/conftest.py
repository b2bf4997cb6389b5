import asyncio

import grpc
import pytest
from support.wire import Wire

from noeta_server.store import sqlite


@pytest.fixture
async def wire(server):
    async with grpc.aio.insecure_channel(server.address) as channel:
        connected = Wire(channel, server.token)
        await connected.register()
        yield connected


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
