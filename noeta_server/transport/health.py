"""The standard health service: readiness under every name but one, and liveness under that."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from noeta_client.errors import NoetaError

LIVENESS = "liveness"
PROBE_EVERY_S = 1.0
_PROBE_TIMEOUT_S = 5.0

# A probe says whether the server can do its work. One that raises a NoetaError, or hangs, means no.
Probe = Callable[[], Awaitable[bool]]


class Health:
    def __init__(self, services: Sequence[str], probe: Probe | None) -> None:
        self.servicer = health.aio.HealthServicer()
        self._names = ["", *services]
        self._probe = probe
        self._ready: bool | None = None
        self._probing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.servicer.set(LIVENESS, HealthCheckResponse.SERVING)
        await self._report(True)
        if self._probe:
            self._probing = asyncio.create_task(self._keep_probing(self._probe))

    async def stop(self) -> None:
        """Report the server as not ready.

        It stays live, so that nothing kills it while it finishes its writes.
        """
        if self._probing:
            self._probing.cancel()
        await self._report(False)

    async def _keep_probing(self, probe: Probe) -> None:
        while True:
            await asyncio.sleep(PROBE_EVERY_S)
            try:
                async with asyncio.timeout(_PROBE_TIMEOUT_S):
                    ready = await probe()
            except (NoetaError, TimeoutError):
                ready = False
            await self._report(ready)

    async def _report(self, ready: bool) -> None:
        if ready != self._ready:
            self._ready = ready
            status = HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING
            for name in self._names:
                await self.servicer.set(name, status)
