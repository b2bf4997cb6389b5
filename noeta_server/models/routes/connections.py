"""The connections that a process's models share."""

import asyncio
import urllib.request
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, Generic, TypeVar

from noeta_server.models.pacing import allow_pacing
from noeta_server.threads import in_thread

T = TypeVar("T")


class Shared(Generic[T]):
    """Slow work that many calls need at once. They wait for one run of it, and one that fails is not kept."""

    def __init__(self, *, keep: bool) -> None:
        self._keep = keep
        self._key: object = None
        self._run: asyncio.Future[T] | None = None

    async def get(self, work: Callable[[], Awaitable[T]], key: object = None) -> T:
        """Another key, or another event loop, gets a new run."""
        key = asyncio.get_running_loop(), key
        if (run := self._run) is None or key != self._key:
            self._key, self._run = key, (run := asyncio.ensure_future(work()))
            run.add_done_callback(self._finished)
        # Shielded so that cancelling one call does not cancel the work for the others.
        return await asyncio.shield(run)

    def _finished(self, run: "asyncio.Future[T]") -> None:
        if (run.cancelled() or run.exception() or not self._keep) and run is self._run:
            self._run = None


class _Pool:
    def __init__(self) -> None:
        self.client: Shared[Any] = Shared(keep=True)
        self.owner: AsyncGenerator[Any, None] | None = None


_pools: dict[tuple[asyncio.AbstractEventLoop, str], _Pool] = {}


async def http_client(sdk: Any) -> Any:
    """The HTTP client for an SDK's module. Connections belong to one event loop, so each has its own."""
    key = asyncio.get_running_loop(), sdk.__name__
    pool = _pools.setdefault(key, _Pool())

    async def own() -> AsyncGenerator[Any, None]:
        # An event loop closes its open async generators as it ends, which is the only notice that it gives.
        client = await in_thread(lambda: _new_client(sdk))
        try:
            yield client
        finally:
            del _pools[key]
            await client.aclose()

    async def start() -> Any:
        pool.owner = own()
        return await anext(pool.owner)

    return await pool.client.get(start)


def _new_client(sdk: Any) -> Any:
    """Slow, because it reads the certificate store. Only the runner's concurrency limits the calls."""
    import httpx2

    # aiohttp needs far less CPU for each piece of a stream, but cannot use a SOCKS proxy.
    if any(url.lower().startswith("socks") for url in urllib.request.getproxies().values()):
        return sdk.DefaultAsyncHttpxClient(limits=httpx2.Limits(max_connections=None))
    # aiohttp takes 0 as no limit, and None as its default of 100.
    limits = httpx2.Limits(max_connections=0)
    return sdk.DefaultAioHttpClient(limits=limits, event_hooks={"response": [allow_pacing]})
