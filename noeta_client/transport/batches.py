"""Creates that begin in the same turn of an event loop share one call, which costs far more than a create."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import grpc

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_client.contract.tracing import current_traceparent
from noeta_client.transport.session import READ, Open, Session, Steps

# A batch is kept small, so that runners start on the first one while the store takes in the next.
_CREATES = 100


class Member:
    """Stands in for one Create call. A first read of None means that the create needs a call of its own.

    So does one that the batch refused: it is safe to resend, and its own call then raises its error.
    """

    def __init__(self, batch: "_Batch", request: pb.CreateRequest) -> None:
        self._batch, self.request = batch, request
        self.updates: asyncio.Queue[pb.CreateResponse | BaseException | None] = asyncio.Queue()
        self.accepted = self.finished = False

    async def read(self) -> pb.CreateResponse | None:
        update = await self.updates.get()
        if isinstance(update, BaseException):
            raise update
        return update

    async def code(self) -> None:
        """Do nothing, since a member has no gRPC status of its own to wait for."""

    def done(self) -> bool:
        return self.finished

    def cancel(self) -> None:
        self.finished = True
        self._batch.given_up = True
        if self._batch.task is not None and self._batch.is_abandoned():
            self._batch.task.cancel()


class _Batch:
    def __init__(self) -> None:
        self.members: list[Member] = []
        self.size = 0
        self.task: asyncio.Task[None] | None = None
        self.given_up = False

    def is_abandoned(self) -> bool:
        """Whether nobody is left to read.

        The store still follows a cancelled member's task, so it may never close.
        """
        return self.given_up and all(member.finished for member in self.members)

    def send(self, session: Session) -> Steps[None]:
        members = [member for member in self.members if not member.finished]
        if len(members) < 2:
            return
        request = pb.CreateBatchRequest(creates=[member.request for member in members])
        try:
            response = yield Open(session.store.CreateBatch, request)
            while response is not None:
                for update in response.updates:
                    _deliver(members[update.index], update)
                response = None if self.is_abandoned() else (yield READ)
        except grpc.RpcError as failure:
            for member in members:
                member.updates.put_nowait(failure if member.accepted else None)


def _deliver(member: Member, update: pb.CreateBatchUpdate) -> None:
    response = update.response if update.HasField("response") else None
    member.finished |= response is None or member.accepted or not member.request.follow
    member.accepted = response is not None
    member.updates.put_nowait(response)


class Batches:
    def __init__(self, session: Session, perform: Callable[[Steps[None]], Coroutine[Any, Any, None]]) -> None:
        self._session, self._perform = session, perform
        # These batches are yet to be sent. There is one for each trace context, since a call carries only
        # one.
        self._open: dict[str, _Batch] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def join(self, request: pb.CreateRequest) -> Member:
        trace, size = current_traceparent(), request.ByteSize()
        batch = self._open.get(trace)
        if batch is None or len(batch.members) >= _CREATES or batch.size + size > MIB:
            batch = self._open[trace] = _Batch()
        batch.members.append(member := Member(batch, request))
        batch.size += size
        # The task is created after the member has joined, since a loop with an eager task factory sends the
        # batch at once.
        if len(batch.members) == 1:
            self._tasks.add(task := asyncio.create_task(self._run(batch, trace)))
            task.add_done_callback(partial(self._end, batch, trace))
        return member

    async def _run(self, batch: _Batch, trace: str) -> None:
        self._close(batch, trace)
        batch.task = asyncio.current_task()
        await self._perform(batch.send(self._session))

    def _close(self, batch: _Batch, trace: str) -> None:
        if self._open.get(trace) is batch:
            del self._open[trace]

    def _end(self, batch: _Batch, trace: str, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._close(batch, trace)
        # An error, such as the client being closed, reaches each member as it would on a call of its own.
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        for member in batch.members:
            member.finished = True
            member.updates.put_nowait(error)
