"""CreateBatch: many Create streams on one call."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence

from noeta_client import v1 as pb
from noeta_client.contract.limits import BATCH_CREATES, MIB
from noeta_client.errors import Internal, InvalidRequest, NoetaError, TooLarge
from noeta_server.background import cancel_and_wait

log = logging.getLogger(__name__)

# An update is at most an item and its envelope, so a response stays under 4 MiB.
_RESPONSE_BYTES = MIB // 2


def check_batch(request: pb.CreateBatchRequest) -> None:
    if len(request.creates) > BATCH_CREATES:
        raise TooLarge(f"creates has {len(request.creates):,} requests and the limit is {BATCH_CREATES:,}")
    if any(create.follow == pb.FOLLOW_EVENTS for create in request.creates):
        raise InvalidRequest("A batch cannot follow events; call Create, or Watch the tasks that it makes")


def follows(request: pb.CreateBatchRequest) -> list[bool]:
    """Whether each create follows its task."""
    # A batch that is too long must be refused as too large. Counted in full, it would be told to try again.
    return [bool(create.follow) for create in request.creates[:BATCH_CREATES]]


def answers(response: pb.CreateBatchResponse) -> Iterator[tuple[int, bool]]:
    """The index of each create that the response answers, and whether its task is no longer followed."""
    for update in response.updates:
        yield update.index, update.HasField("failure") or update.response.HasField("outcome")


async def merged(
    creates: Sequence[AsyncIterator[pb.CreateResponse]],
) -> AsyncIterator[pb.CreateBatchResponse]:
    """Merge the creates' streams.

    A response has all the updates that are ready; an empty one is a heartbeat.
    """
    ready: deque[tuple[int, pb.CreateResponse | NoetaError]] = deque()
    ended: list[asyncio.Task[None]] = []
    changed = asyncio.Event()

    async def forward(index: int, responses: AsyncIterator[pb.CreateResponse]) -> None:
        try:
            async for response in responses:
                # Heartbeats must not pile up behind a reader that has stalled.
                if not (ready and response.HasField("heartbeat")):
                    ready.append((index, response))
                changed.set()
        except NoetaError as refusal:
            ready.append((index, refusal))
        except Exception:
            log.exception("A create of a batch failed")
            ready.append((index, Internal("Create failed in the server; its log has the cause")))

    def on_end(task: asyncio.Task[None]) -> None:
        ended.append(task)
        changed.set()

    running = {asyncio.create_task(forward(*each)) for each in enumerate(creates)}
    for task in running:
        task.add_done_callback(on_end)
    try:
        while running:
            await changed.wait()
            changed.clear()
            while ended:
                running.remove(ended[-1])
                ended.pop().result()
            while ready:
                yield _next_response(ready)
    finally:
        await cancel_and_wait(running)


def _next_response(ready: deque[tuple[int, pb.CreateResponse | NoetaError]]) -> pb.CreateBatchResponse:
    response, size = pb.CreateBatchResponse(), 0
    while ready and size < _RESPONSE_BYTES:
        index, update = ready.popleft()
        if isinstance(update, NoetaError):
            size += response.updates.add(index=index, failure=update.failure()).ByteSize()
        elif not update.HasField("heartbeat"):
            size += response.updates.add(index=index, response=update).ByteSize()
    return response
