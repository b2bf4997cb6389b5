"""A check's connection to the store. It needs only a token that can read."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import grpc

from noeta_client import v1 as pb
from noeta_client.connection import Target
from noeta_client.v1.check_service_pb2_grpc import CheckServiceStub
from noeta_server.background import cancel_and_wait
from noeta_server.runner.link import Link
from noeta_server.runner.pickup import Pickup
from noeta_server.runner.program import Program
from noeta_server.runner.snapshots import Snapshots

_PAGE_TASKS = 250
_PATIENCE_S = 10.0


class Reader(Link):
    """A runner waits for its store for as long as it takes, but a pipeline needs an answer."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._checks = CheckServiceStub(self.channel)
        # Each call that is being repeated has its own series of delays, which identifies it here.
        self._failing_since: WeakKeyDictionary[Iterator[float], float] = WeakKeyDictionary()
        self.pickup = Pickup(self)
        self.pickup.snapshots = _NoSnapshots(self)

    async def pause_after(
        self, failure: grpc.RpcError, delays: Iterator[float], *, give_up: bool = False, quiet: bool = False
    ) -> None:
        waited = time.monotonic() - self._failing_since.setdefault(delays, time.monotonic())
        await super().pause_after(failure, delays, give_up=give_up or waited > _PATIENCE_S, quiet=True)

    async def pages(self, agents: Iterable[str]) -> AsyncGenerator[pb.ListOpenTasksResponse, None]:
        """The store reads each page while the caller works on the one before."""

        def fetch(token: str) -> asyncio.Task[pb.ListOpenTasksResponse]:
            request = pb.ListOpenTasksRequest(agents=agents, page_size=_PAGE_TASKS, page_token=token)
            return asyncio.create_task(self.call(self._checks.ListOpenTasks, request))

        coming = fetch("")
        try:
            while (page := await coming).next_page_token:
                coming = fetch(page.next_page_token)
                yield page
            yield page
        finally:
            await cancel_and_wait([coming])

    async def cost(self, usage: Mapping[str, pb.Usage]) -> float | None:
        models = [pb.ModelUsage(model=model, usage=used) for model, used in usage.items()]
        priced: pb.GetCostResponse = await self.call(self._checks.GetCost, pb.GetCostRequest(models=models))
        return priced.usd if priced.HasField("usd") else None


class _NoSnapshots(Snapshots):
    """Only runners may read snapshots, so a check folds every log from its start."""

    async def fetch(self, task_id: str, program: Program[Any]) -> None:
        return None
