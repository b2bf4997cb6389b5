"""Batching appends across tasks. An RPC costs far more than a step, so steps share them."""

import asyncio
from collections import deque
from contextlib import ExitStack, closing
from typing import Any

import msgspec
from google.protobuf.message import Message

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_client.errors import NoetaError
from noeta_server import packed
from noeta_server.runner.exchange import Exchange
from noeta_server.runner.link import Link

# With two, the runner works on one batch while the store commits the other.
_IN_FLIGHT = 2
_BATCH_BYTES = 2 * MIB
_MIN_SPLIT = 16


class Append(msgspec.Struct, gc=False):
    """An AppendEntry, with its events encoded."""

    task_id: str
    epoch: int
    number: int
    after_seq: int
    results: list[bytes]
    intent: list[bytes]
    # An AppendEntry with any of the fields that few steps use.
    rest: bytes = b""

    def add_to(self, entries: Any) -> int:
        """Add it to those of a packed AppendRequest, and return about how many bytes it takes."""
        # Setting the fields one by one takes a third less time than passing them as keywords.
        added, size = entries.add(), len(self.rest)
        added.task_id, added.epoch = self.task_id, self.epoch
        added.number, added.after_seq = self.number, self.after_seq
        for event in self.results:
            added.results.append(event)
            size += len(event)
        for event in self.intent:
            added.intent.append(event)
            size += len(event)
        if self.rest:
            added.MergeFromString(self.rest)
        return size


class Appender:
    """Sends whatever is waiting, and never waits on a timer for more."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[Append, asyncio.Future[pb.AppendResult]]] = deque()
        self._sent = 0
        self._ready = asyncio.Event()

    def submit(self, entry: Append) -> asyncio.Future[pb.AppendResult]:
        future: asyncio.Future[pb.AppendResult] = self._loop.create_future()
        if not self._waiting:
            self._ready.set()
        self._waiting.append((entry, future))
        return future

    async def run(self) -> None:
        link = self._link
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(Exchange(link, link.append_stream))) for _ in range(_IN_FLIGHT)
            ]
            await asyncio.gather(*map(self._send_forever, streams))

    async def _send_forever(self, stream: Exchange) -> None:
        while True:
            while not self._waiting:
                self._ready.clear()
                await self._ready.wait()
            request, futures = self._take_batch()
            self._sent += len(futures)
            try:
                response = await stream.append(request)
                self._link.set_clock(response.now)
                results = response.results[:]
            except NoetaError as error:
                results = [pb.AppendResult(failure=error.failure())] * len(futures)
            self._sent -= len(futures)
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)
            # Let those tasks take their next step, so that it joins the next batch. A tool that is done at
            # once takes three turns of the event loop, since it runs in a task of its own.
            for _ in range(3):
                await asyncio.sleep(0)

    def _take_batch(self) -> tuple[Message, list[asyncio.Future[pb.AppendResult]]]:
        waiting = self._waiting
        # One batch holding every task would leave the runner and the store taking turns to idle.
        share = max(_MIN_SPLIT, -(-(len(waiting) + self._sent) // _IN_FLIGHT))
        request = packed.AppendStreamRequest()
        entries = request.append.entries
        futures: list[asyncio.Future[pb.AppendResult]] = []
        size = 0
        while waiting and len(futures) < share and size < _BATCH_BYTES:
            entry, future = waiting.popleft()
            if not future.cancelled():
                size += entry.add_to(entries)
                futures.append(future)
        return request, futures
