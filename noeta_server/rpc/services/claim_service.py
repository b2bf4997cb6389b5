"""ClaimService: what runners call."""

from collections.abc import AsyncIterator
from typing import TypeVar

from noeta_client import v1 as pb
from noeta_client.contract.names import check_name
from noeta_client.contract.sizes import chunks
from noeta_client.errors import InvalidRequest
from noeta_server.rpc.streaming import streams
from noeta_server.rpc.streaming.chunks import gather
from noeta_server.rpc.streaming.live import LiveHub
from noeta_server.rpc.validation.entries import check_lease, check_registration, check_runner, refuse_entries
from noeta_server.rpc.validation.fields import check_count
from noeta_server.store import Caller, Store

_Request = TypeVar("_Request")
_LONGEST_WAIT_S = 20.0


class ClaimService:
    def __init__(self, store: Store, open_streams: streams.Streams, live: LiveHub) -> None:
        self._store = store
        self._streams = open_streams
        self._live = live

    async def Register(self, request: pb.RegisterRequest, caller: Caller) -> pb.RegisterResponse:
        check_registration(request)
        return await self._store.register(caller, request)

    async def Claim(self, request: pb.ClaimRequest, caller: Caller) -> pb.ClaimResponse:
        check_runner(request.runner)
        check_count(request.number, "number", 1)
        check_count(request.max_tasks, "max_tasks", 1)
        if not request.wait_seconds >= 0:
            raise InvalidRequest("wait_seconds must be 0 or more")
        request.wait_seconds = min(request.wait_seconds, _LONGEST_WAIT_S)
        async with self._streams.until_closed():
            return await self._store.claim(caller, request)

    async def Append(self, request: pb.AppendRequest, caller: Caller) -> pb.AppendResponse:
        refused = refuse_entries(request)
        for position in reversed(refused):
            del request.entries[position]
        response = await self._store.append(caller, request)
        for position, result in refused.items():
            response.results.insert(position, result)
        return response

    async def ClaimStream(
        self, requests: AsyncIterator[pb.ClaimStreamRequest], caller: Caller
    ) -> AsyncIterator[pb.ClaimStreamResponse]:
        while request := await self._next(requests):
            yield pb.ClaimStreamResponse(claim=await self.Claim(request.claim, caller))

    async def AppendStream(
        self, requests: AsyncIterator[pb.AppendStreamRequest], caller: Caller
    ) -> AsyncIterator[pb.AppendStreamResponse]:
        while request := await self._next(requests):
            yield pb.AppendStreamResponse(append=await self.Append(request.append, caller))

    async def _next(self, requests: AsyncIterator[_Request]) -> _Request | None:
        async with self._streams.until_closed():
            return await anext(requests, None)

    async def Renew(self, request: pb.RenewRequest, caller: Caller) -> pb.RenewResponse:
        _check_leases(request)
        return await self._store.renew(caller, request)

    async def Release(self, request: pb.ReleaseRequest, caller: Caller) -> pb.ReleaseResponse:
        _check_leases(request)
        return await self._store.release(caller, request)

    async def WatchInboxes(
        self, request: pb.WatchInboxesRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchInboxesResponse]:
        check_runner(request.runner)
        with self._store.wakeups.inbox_notices(caller, request.runner) as notices:
            yield pb.WatchInboxesResponse(words=await self._store.unread_notices(caller, request.runner))
            while True:
                await self._streams.wait(notices.changed, streams.HEARTBEAT_S)
                yield pb.WatchInboxesResponse(words=notices.take())

    async def Publish(self, request: pb.PublishRequest, caller: Caller) -> pb.PublishResponse:
        return await self._live.pass_on(caller.namespace, request)

    async def PutSnapshot(
        self, requests: AsyncIterator[pb.PutSnapshotRequest], caller: Caller
    ) -> pb.PutSnapshotResponse:
        first, data = await gather(requests, "snapshot")
        check_lease(first.lease)
        check_name(first.version, "version", required=True)
        check_count(first.seq, "seq")
        return await self._store.put_snapshot(caller, first, data)

    async def GetSecrets(self, request: pb.GetSecretsRequest, caller: Caller) -> pb.GetSecretsResponse:
        check_lease(request.lease)
        check_count(request.seq, "seq")
        return await self._store.get_secrets(caller, request)

    async def GetSnapshot(
        self, request: pb.GetSnapshotRequest, caller: Caller
    ) -> AsyncIterator[pb.GetSnapshotResponse]:
        check_name(request.task_id, "task_id", required=True)
        check_name(request.version, "version", required=True)
        if found := await self._store.get_snapshot(caller, request):
            seq, data = found
            for chunk in chunks(data):
                yield pb.GetSnapshotResponse(seq=seq, chunk=chunk)


def _check_leases(request: pb.RenewRequest | pb.ReleaseRequest) -> None:
    check_runner(request.runner)
    for lease in request.leases:
        check_lease(lease)
