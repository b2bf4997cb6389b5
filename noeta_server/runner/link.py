"""A runner's connection to the store: calls that outlast an outage, and the store's clock."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TypeVar

import grpc

from noeta_client import v1 as pb
from noeta_client.connection import Target, aio_channel
from noeta_client.operations.requests import upload
from noeta_client.transport.failures import RETRYABLE, backoff, translate
from noeta_client.v1.blob_service_pb2_grpc import BlobServiceStub
from noeta_client.v1.claim_service_pb2_grpc import ClaimServiceStub
from noeta_client.v1.store_service_pb2_grpc import StoreServiceStub
from noeta_server import packed

_T = TypeVar("_T")
_log = logging.getLogger(__name__)
# Longer than the longest poll. It bounds the wait on a connection that died without a word.
_DEADLINE_S = 30.0
# Under what a store admits by default, since a refusal costs a pause.
_UPLOADS = 6
_APPEND_STREAM = "/noeta.v1.ClaimService/AppendStream"


class Link:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.channel = aio_channel(target)
        self.claims = ClaimServiceStub(self.channel)
        self.append_stream = self.channel.stream_stream(
            _APPEND_STREAM, packed.AppendStreamRequest.SerializeToString, pb.AppendStreamResponse.FromString
        )
        self._store = StoreServiceStub(self.channel)
        self._blobs = BlobServiceStub(self.channel)
        # The models that the store wants estimates for, each with the time at which to check that again.
        self.limited_models: dict[str, float] = {}
        # Those of them that have replied to this runner.
        self.warm_models: set[str] = set()
        self._clock_offset = 0.0
        self._down = False
        self._uploads = asyncio.Semaphore(_UPLOADS)

    def now(self) -> float:
        """The store's clock, never ahead of it."""
        return time.monotonic() + self._clock_offset

    def set_clock(self, now: float) -> None:
        self._clock_offset = now - time.monotonic()

    async def call(
        self, method: Callable[..., Awaitable[_T]], request: Any, *, patience_s: float = math.inf
    ) -> _T:
        return await self.resend(
            lambda: method(request, metadata=self.target.metadata, timeout=min(_DEADLINE_S, patience_s)),
            patience_s,
        )

    async def resend(self, attempt: Callable[[], Awaitable[_T]], patience_s: float = math.inf) -> _T:
        """Repeat `attempt` while the store is away. Other failures raise a NoetaError."""
        started, delays = time.monotonic(), None
        while True:
            try:
                result = await attempt()
            except grpc.RpcError as failure:
                delays = delays or backoff()
                await self.pause_after(
                    failure,
                    delays,
                    give_up=time.monotonic() - started > patience_s,
                    quiet=patience_s < math.inf,
                )
            else:
                if self._down:
                    self._down = False
                    _log.info("the store is back")
                return result

    async def pause_after(
        self, failure: grpc.RpcError, delays: Iterator[float], *, give_up: bool = False, quiet: bool = False
    ) -> None:
        error = translate(failure, self.target)
        if give_up or not isinstance(error, RETRYABLE):
            raise error from None
        if not (self._down or quiet):
            self._down = True
            _log.warning("waiting for the store: %s", error)
        await asyncio.sleep(next(delays))

    async def events(
        self, task_id: str, after: int, through: int | None, fork_id: str = ""
    ) -> AsyncIterator[pb.Recorded]:
        delays = backoff()
        while True:
            request = pb.EventsRequest(task_id=task_id, after_seq=after, through_seq=through, fork_id=fork_id)
            call = self._store.Events(request, metadata=self.target.metadata)
            try:
                async for response in call:
                    for recorded in response.page.events:
                        after = recorded.seq
                        yield recorded
                return
            except grpc.RpcError as failure:
                await self.pause_after(failure, delays)
            finally:
                call.cancel()

    async def put_blob(self, task_id: str, data: bytes) -> str:
        async with self._uploads:
            stored = await self.resend(
                lambda: self._blobs.PutBlob(upload(data, task_id), metadata=self.target.metadata)
            )
        return stored.blob_id

    async def get_blob(self, blob_id: str) -> bytes:
        return await self.download(self._blobs.GetBlob, pb.GetBlobRequest(blob_id=blob_id))

    async def download(self, method: Callable[..., Any], request: Any) -> bytes:
        async def attempt() -> bytes:
            return b"".join(
                [response.chunk async for response in method(request, metadata=self.target.metadata)]
            )

        return await self.resend(attempt)
