"""Ending a wait for a task, which may last for days, when the server stops or the caller leaves."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from noeta_client.errors import Unavailable

STOPPING = "The server is stopping; subscribe to the task again, or resend the message with the same id"


@asynccontextmanager
async def cut_short_by(end: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Interrupt the block with Unavailable if `end` returns first."""

    def interrupt(_: object) -> None:
        if is_open:
            block.reschedule(0)

    is_open, ending = True, asyncio.create_task(end)
    try:
        async with asyncio.timeout(None) as block:
            ending.add_done_callback(interrupt)
            yield
    except TimeoutError:
        if block.expired():
            raise Unavailable(STOPPING) from None
        raise
    finally:
        is_open = False
        ending.cancel()
