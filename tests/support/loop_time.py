"""Making a timeout fall due at a chosen point of a test, however slow the machine."""

import asyncio


def skip_ahead(seconds):
    """Move this test's event loop on for good. Its timers notice; the store's clock and gRPC's do not."""
    loop = asyncio.get_running_loop()
    loop.skipped_s = skipped = getattr(loop, "skipped_s", 0) + seconds
    loop.time = lambda: type(loop).time(loop) + skipped


async def hurried(awaitable, round_trip, step_s=1):
    """Await it while the loop's clock races. A `round_trip()` between steps lets the servers keep up."""
    waiting = asyncio.ensure_future(awaitable)
    for _ in range(500):
        await round_trip()
        if waiting.done():
            return waiting.result()
        skip_ahead(step_s)
    raise AssertionError(f"still waiting after {500 * step_s} seconds of the loop's clock")
