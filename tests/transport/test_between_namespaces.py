"""A namespace that fills a limit leaves room for the others."""

import asyncio

import pytest

from noeta_client import v1 as pb
from noeta_server.transport.admission import Limits
from tests.support.servers.wire import Wire, refused

FOLLOWING = pb.CreateRequest(agent="desk", text="Go", follow=pb.FOLLOW_OUTCOME)


@pytest.fixture
def tenant(client, wire):
    async def add(name):
        added = Wire(wire.channel, (await client.create_token(name, "admin", namespace=name)).secret)
        await added.register()
        return added

    return add


async def follow(wire, count):
    """Open that many followed creates, and return their call."""
    call = wire.store.CreateBatch(pb.CreateBatchRequest(creates=[FOLLOWING] * count))
    assert (await call.read()).updates[0].response.accepted.task_id
    return call


@pytest.mark.parametrize("store_settings", [{"limits": Limits(streams=40)}])
async def test_each_later_namespace_gets_streams_within_twice_the_limit(wire, tenant):
    second, third = await tenant("second"), await tenant("third")
    calls = []
    for each, share in (wire, 40), (second, 20), (third, 10):
        calls.append(await follow(each, share))
        with refused("OVERLOADED", "open streams"):
            await follow(each, 1)


@pytest.mark.parametrize("store_settings", [{"limits": Limits(writes=2000)}])
async def test_a_write_neither_is_refused_for_nor_waits_behind_another_namespace(wire, tenant, disk):
    other, plain = await tenant("other"), pb.CreateRequest(agent="desk")
    disk.stall()
    try:
        flood = [asyncio.ensure_future(wire.create())]
        await disk.waiting.wait()
        for count in 500, 500, 500, 499:
            batch = wire.store.CreateBatch(pb.CreateBatchRequest(creates=[plain] * count))
            flood.append(asyncio.ensure_future(last_id(batch)))
            # Calls on one channel arrive in order, so the batch is in the store's hands after this.
            await wire.store.ListTasks(pb.ListTasksRequest())
        with refused("OVERLOADED", "queued writes"):
            await wire.create()
        single = asyncio.ensure_future(other.create())
        await other.store.ListTasks(pb.ListTasksRequest())
    finally:
        disk.resume()
    last = (await asyncio.gather(*flood))[-1]
    assert (await other.events(await single))[0].at < (await wire.events(last))[0].at


async def last_id(batch):
    return [update async for response in batch for update in response.updates][-1].response.accepted.task_id
