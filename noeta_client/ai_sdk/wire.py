"""Chunks as the bytes of a server-sent event stream."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from types import MappingProxyType
from typing import Any

from noeta_client.contract.limits import HEARTBEAT_S
from noeta_client.contract.text import to_json

Chunk = dict[str, Any]

HEADERS = MappingProxyType(
    {
        "content-type": "text/event-stream",
        "cache-control": "no-cache",
        "x-vercel-ai-ui-message-stream": "v1",
        "x-accel-buffering": "no",
    }
)


async def encoded(batches: AsyncGenerator[list[Chunk], None]) -> AsyncGenerator[bytes, None]:
    """A quiet stream gets comment lines, which keep proxies from closing it."""
    ready: asyncio.Queue[bytes | Exception | None] = asyncio.Queue(1)

    async def read() -> None:
        try:
            async with aclosing(batches):
                async for batch in batches:
                    if batch:
                        await ready.put("".join(f"data: {to_json(chunk)}\n\n" for chunk in batch).encode())
        except Exception as error:
            await ready.put(error)
        else:
            await ready.put(None)

    reader = asyncio.create_task(read())
    try:
        while True:
            try:
                async with asyncio.timeout(HEARTBEAT_S):
                    item = await ready.get()
            except TimeoutError:
                item = b": heartbeat\n\n"
            if isinstance(item, Exception):
                raise item
            if item is None:
                break
            yield item
        yield b"data: [DONE]\n\n"
    finally:
        reader.cancel()
