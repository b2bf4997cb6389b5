"""gRPC callers that do not finish sending, or do not read."""

import asyncio
from contextlib import AsyncExitStack

import grpc
import pytest
from grpc import StatusCode
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.transport import sockets
from noeta_server.transport.admission import RESPONSE_BYTES, Limits
from tests.support.loop_time import hurried, skip_ahead
from tests.support.servers.wire import Wire, collect, large_log, refused

GET_TASK, CHECK = "/noeta.v1.StoreService/GetTask", "/grpc.health.v1.Health/Check"
# A connection of its own, which takes in little that has not been read.
APART = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]


def unfinished(wire, path, token):
    """A call whose request never comes."""
    return wire.channel.stream_unary(path)(metadata=[("authorization", f"Bearer {token}")])


async def test_a_wrong_token_is_refused_before_its_request_is_read(wire):
    assert await unfinished(wire, GET_TASK, "wrong").code() == StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("path", [GET_TASK, CHECK])
async def test_unfinished_requests_are_bounded_and_time_out(server, wire, path):
    calls = [unfinished(wire, path, server.token) for _ in range(Limits.uploads + 3)]
    codes = await hurried(asyncio.gather(*(call.code() for call in calls)), wire.register)
    assert codes.count(StatusCode.RESOURCE_EXHAUSTED) == 3
    assert codes.count(StatusCode.UNAVAILABLE) == Limits.uploads


async def test_reflection_does_not_echo_a_large_request(wire):
    request = ServerReflectionRequest(host="x" * MIB, list_services="")
    call = ServerReflectionStub(wire.channel).ServerReflectionInfo(iter([request]))
    with pytest.raises(grpc.aio.AioRpcError):
        await call.read()


async def test_uploads_that_drip_give_their_places_back(wire):
    chunk = pb.PutBlobRequest(chunk=b"x")
    dripping = [wire.blobs.PutBlob() for _ in range(Limits.uploads)]

    async def drip():
        await asyncio.gather(*(upload.write(chunk) for upload in dripping), return_exceptions=True)
        await wire.register()

    await drip()
    with refused("OVERLOADED", "uploads"):
        await wire.blobs.PutBlob()
    await hurried(asyncio.gather(*(upload.code() for upload in dripping)), drip, step_s=5)
    assert (await wire.blobs.PutBlob(iter([chunk]))).size == 1


async def test_stalled_watchers_are_bounded_and_give_way(server, wire, monkeypatch):
    size = 3_000_000
    request = pb.WatchRequest(task_id=await large_log(wire, events=1, size=size), after_seq=2)
    loop, now = asyncio.get_running_loop(), asyncio.get_running_loop().time()
    async with AsyncExitStack() as stack:
        with monkeypatch.context() as patch:
            # With the clock held, nobody counts as stalled yet, however slow the machine.
            patch.setattr(loop, "time", lambda: now)
            stalled = []
            for _ in range(RESPONSE_BYTES // size):
                channel = await stack.enter_async_context(grpc.aio.insecure_channel(server.address, APART))
                stalled.append(Wire(channel, server.token).store.Watch(request))
                await stalled[-1].initial_metadata()
            with refused("OVERLOADED", "128 MiB of responses"):
                await collect(wire.store.Watch(request))
            assert await wire.events(await wire.create())
        skip_ahead(5)
        assert sum(update.ByteSize() for update in await collect(wire.store.Watch(request))) > size
        assert await stalled[0].code() == StatusCode.UNAVAILABLE
        assert await collect(stalled[-1])


async def test_a_single_response_gives_its_room_back_once_it_is_sent(server, wire, client):
    await client.put_schedule("daily", "0 9 1 1 *", "desk", "x" * 2 * MIB)
    listing = wire.channel.unary_unary("/noeta.v1.ScheduleService/ListSchedules")
    for _ in range(RESPONSE_BYTES // (2 * MIB) + 2):
        assert len(await listing(b"", metadata=[("authorization", f"Bearer {server.token}")])) > 2 * MIB


async def test_connections_are_bounded(home, monkeypatch):
    monkeypatch.setattr(sockets, "_MOST_CONNECTIONS", 2)
    async with (
        serve_store(StoreSettings(home=home, listen="127.0.0.1:0")) as store,
        AsyncExitStack() as stack,
    ):
        codes = []
        for _ in range(3):
            channel = await stack.enter_async_context(grpc.aio.insecure_channel(store.address, APART))
            codes.append(await channel.unary_unary(CHECK)(b"").code())
    assert codes == [StatusCode.OK, StatusCode.OK, StatusCode.UNAVAILABLE]
