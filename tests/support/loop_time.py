"""Making a timeout fall due at a chosen point of a test, however slow the machine."""

import asyncio


def skip_ahead(seconds):
    """Move this test's event loop on for good. Its timers notice; the store's clock and gRPC's do not."""
    loop = asyncio.get_running_loop()
    earlier = loop.time
    loop.time = lambda: earlier() + seconds
