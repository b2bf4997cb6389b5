"""Health, stopping, deadlines and back-pressure."""

import asyncio
import sqlite3
from contextlib import closing

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from noeta_client import v1 as pb
from noeta_client.v1.store_service_pb2_grpc import StoreServiceStub
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.store.txn import writer
from noeta_server.transport import health
from noeta_server.transport.admission import Limits
from tests.support.servers.wire import RUNNER, Wire, collect, notice, refused

UP, DOWN = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING


def limited(**limits):
    return pytest.mark.parametrize("store_settings", [{"limits": Limits(**limits)}])


@pytest.fixture
def quick_probes(monkeypatch):
    monkeypatch.setattr(health, "PROBE_EVERY_S", 0.02)


async def watch_health(channel):
    watch = HealthStub(channel).Watch(HealthCheckRequest())
    assert (await watch.read()).status == UP
    return watch


async def liveness(channel):
    return (await HealthStub(channel).Check(HealthCheckRequest(service="liveness"))).status


async def task_count(wire):
    return len((await wire.store.ListTasks(pb.ListTasksRequest())).tasks)


async def stalled_write(wire, disk, **fields):
    disk.stall()
    writing = asyncio.ensure_future(wire.create(**fields))
    await disk.waiting.wait()
    # Calls on one channel arrive in order, so the write is now in the store's hands.
    await task_count(wire)
    return writing


async def test_readiness_follows_the_database_and_liveness_does_not(quick_probes, wire, home):
    watch = await watch_health(wire.channel)
    with closing(sqlite3.connect(home / "noeta.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (await watch.read()).status == DOWN
        assert await liveness(wire.channel) == UP
    assert (await watch.read()).status == UP
    watch.cancel()


async def test_a_draining_runner_is_alive_but_not_ready(quick_probes, host):
    runner = await host(Agent("desk", model=ScriptedModel([])))
    async with grpc.aio.insecure_channel(runner.address) as channel:
        watch = await watch_health(channel)
        runner.drain()
        assert (await watch.read()).status == DOWN
        assert await liveness(channel) == UP


async def test_a_stopping_store_says_so_ends_streams_and_acknowledges_its_writes(home, disk):
    store = serve_store(StoreSettings(home=home, listen="127.0.0.1:0"))
    running = await store.__aenter__()
    async with grpc.aio.insecure_channel(running.address) as channel:
        wire = Wire(channel, running.token)
        await wire.register()
        stream = wire.store.Watch(pb.WatchRequest(task_id=await wire.create(), after_seq=1))
        await stream.read()
        watch = await watch_health(channel)
        writing = await stalled_write(wire, disk)
        stopping = asyncio.ensure_future(store.__aexit__(None, None, None))
        assert (await watch.read()).status == DOWN
        watch.cancel()
        with refused("UNAVAILABLE", "stopping"):
            await stream.read()
        with refused("UNAVAILABLE", "stopping"):
            await wire.create()
        assert await liveness(channel) == UP
        disk.resume()
        assert await writing
        await stopping


async def test_a_write_that_expires_in_the_queue_is_not_made(server, wire, disk):
    first = await stalled_write(wire, disk)
    metadata = [("authorization", f"Bearer {server.token}")]
    late = StoreServiceStub(wire.channel).Create(
        pb.CreateRequest(agent="desk"), metadata=metadata, timeout=0.1
    )
    assert await late.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    await task_count(wire)
    disk.resume()
    await first
    await wire.create()
    assert await task_count(wire) == 2


@pytest.mark.parametrize(
    "store_settings", [{"limits": Limits(writes=1)}, {"limits": Limits(write_bytes=999)}]
)
async def test_a_full_queue_refuses_writes_but_not_runners(wire, disk):
    task = await wire.claim_new(text="Go")
    first = await stalled_write(wire, disk, text="x" * 1000)
    with refused("OVERLOADED", "queued writes"):
        await wire.create()
    appending = asyncio.ensure_future(wire.append(task, notice("Still here")))
    lease = pb.Lease(task_id=task.task_id, epoch=task.epoch)
    renewals = [wire.claims.Renew(pb.RenewRequest(runner=RUNNER, leases=[lease] * 50)) for _ in range(3)]
    await task_count(wire)
    disk.resume()
    await asyncio.gather(first, appending, *renewals)
    await wire.create()
    assert await task_count(wire) == 3


@limited(streams=1, writes=1)
async def test_streams_are_bounded_and_a_refused_one_writes_nothing(wire):
    # With no message, the task would have an outcome at once, and the stream would close.
    following = pb.CreateRequest(agent="desk", text="Go", follow=pb.FOLLOW_OUTCOME)
    stream = wire.store.Create(following)
    task_id = (await stream.read()).accepted.task_id
    for call in wire.store.Create(following), wire.store.Watch(pb.WatchRequest(task_id=task_id)):
        with refused("OVERLOADED", "open streams"):
            await collect(call)
    await wire.post(task_id, text="The open stream holds no place among the writes")
    assert await task_count(wire) == 1
    await wire.finish(await wire.claim(), "Done")
    await stream.read()
    await stream.read()
    assert await collect(wire.store.Watch(pb.WatchRequest(task_id=task_id)))


@limited(streams=3)
async def test_a_batch_holds_a_stream_for_each_task_that_it_still_follows(wire):
    def batch(count):
        following = pb.CreateRequest(agent="desk", text="Go", follow=pb.FOLLOW_OUTCOME)
        return wire.store.CreateBatch(pb.CreateBatchRequest(creates=[following] * count))

    with refused("OVERLOADED", "open streams"):
        await collect(batch(4))
    assert await task_count(wire) == 0
    first = batch(3)
    await first.read()
    with refused("OVERLOADED", "open streams"):
        await collect(batch(1))
    await wire.finish(await wire.claim(), "Done")
    while not any(update.response.HasField("outcome") for update in (await first.read()).updates):
        pass
    assert (await batch(1).read()).updates[0].response.accepted.task_id


@limited(writes=3)
async def test_a_batch_holds_a_place_for_each_write_until_that_is_answered(wire, disk):
    def batch(*texts):
        creates = [pb.CreateRequest(agent="desk", text=text) for text in texts]
        return wire.store.CreateBatch(pb.CreateBatchRequest(creates=creates))

    disk.stall()
    try:
        first = batch(" ", "Go", "Go")
        assert (await first.read()).updates[0].HasField("failure")
        with refused("OVERLOADED", "queued writes"):
            await batch(" ", " ").read()
        await collect(batch(" "))
    finally:
        disk.resume()
    while await first.read():
        pass
    await collect(batch("Go", "Go", "Go"))
    assert await task_count(wire) == 5


@limited(uploads=1)
async def test_uploads_are_bounded(wire):
    chunk = pb.PutBlobRequest(chunk=b"data")
    upload = wire.blobs.PutBlob()
    await upload.write(chunk)
    await task_count(wire)
    with refused("OVERLOADED", "uploads"):
        await wire.blobs.PutBlob()
    await upload.done_writing()
    assert await upload == await wire.blobs.PutBlob(iter([chunk]))


async def test_a_renewal_goes_ahead_of_a_long_queue(wire, disk, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_OPERATIONS", 1)
    first = await stalled_write(wire, disk)
    queued = [asyncio.ensure_future(wire.create()) for _ in range(30)]
    await task_count(wire)
    renewal = wire.claims.Renew(pb.RenewRequest(runner=RUNNER))
    await task_count(wire)
    disk.resume()
    await renewal
    assert not all(write.done() for write in queued)
    await asyncio.gather(first, *queued)
