"""The switch for metrics. While `meters` is None, checking it is all that they cost."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from noeta_server.telemetry.prometheus import Meters

meters: "Meters | None" = None


@contextmanager
def serve_metrics(listen: str) -> Iterator[str]:
    """Measure the servers that this process starts inside the block. Yields the HOST:PORT to scrape."""
    from noeta_server.telemetry.prometheus import Meters, serve

    global meters
    before, fresh = meters, Meters()
    with serve(listen, fresh.registry) as address:
        meters = fresh
        try:
            yield address
        finally:
            meters = before
