"""A proxy that stays up and answers pings, but stops relaying a stream."""

import asyncio
import inspect
import math
from collections import defaultdict
from contextlib import asynccontextmanager

import grpc
import pytest

from noeta_client import Client, SyncClient, Unavailable
from noeta_client.contract import limits
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.rpc.streaming import streams

pytestmark = pytest.mark.long

DESK = Agent("desk", ScriptedModel(["Done."]))


class Relay(grpc.GenericRpcHandler):
    """`stalls[method]` lists how many messages each next call passes before it goes silent."""

    def __init__(self, upstream):
        self._upstream = upstream
        self.stalls = defaultdict(list)
        self.open = defaultdict(list)
        self.heard = asyncio.Queue()

    def service(self, details):
        name = details.method.rpartition("/")[2]

        async def relay(request, context):
            left = self.stalls[name].pop(0) if self.stalls[name] else math.inf
            call = self._upstream.unary_stream(details.method)(request, metadata=details.invocation_metadata)
            self.open[name].append(call)
            try:
                async for message in call:
                    if left > 0:
                        self.heard.put_nowait(name)
                        yield message
                    left -= 1
                if left <= 0:
                    await asyncio.Future()
            finally:
                call.cancel()
                self.open[name].remove(call)

        return grpc.unary_stream_rpc_method_handler(relay)


@pytest.fixture
async def relay(server, host):
    await host(DESK)
    async with grpc.aio.insecure_channel(server.address) as upstream:
        handler = Relay(upstream)
        proxy = grpc.aio.server(handlers=[handler])
        handler.address = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
        await proxy.start()
        yield handler
        await proxy.stop(None)


@pytest.fixture(params=[Client, SyncClient])
def connect(request, relay, monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.04)

    @asynccontextmanager
    async def connected(**options):
        client = request.param(relay.address, **options)
        try:
            yield client
        finally:
            await result(client.close)

    return connected


async def result(method, *args):
    return await (method(*args) if inspect.iscoroutinefunction(method) else asyncio.to_thread(method, *args))


async def next_of(stream):
    return await (
        anext(stream, None) if inspect.isasyncgen(stream) else asyncio.to_thread(next, stream, None)
    )


async def test_silent_calls_resume_and_have_one_effect(client, relay, connect):
    # Silent before the acknowledgement, after it, and with only the stream's end to come.
    relay.stalls.update(Create=[0, 1], Watch=[1], Post=[0])
    async with connect() as behind:
        outcome = await result(behind.run, "desk", "Go")
        assert (outcome.answer, len(await client.tasks())) == ("Done.", 1)
        task_id = await client.create("desk")
        await result(behind.send, task_id, "Once")
    await client.wait(task_id)
    assert sum(len(each.event.input_taken.items) for each in await client.events(task_id)) == 1


async def test_a_silent_batch_resumes_and_makes_each_task_once(client, relay, monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.04)
    # Silent before any acknowledgement, and then after the first.
    for passed in (0, 1):
        relay.stalls["CreateBatch"] = [passed]
        async with Client(relay.address) as behind:
            outcomes = await asyncio.gather(*(behind.run("desk", "Go") for _ in range(3)))
        assert ([outcome.answer for outcome in outcomes], relay.stalls["CreateBatch"]) == (["Done."] * 3, [])
    assert len(await client.tasks()) == 6


async def test_a_silent_watch_gives_every_seq_once(client, relay, connect):
    relay.stalls["Watch"] = [1]
    task_id = await client.create("desk")
    async with connect() as behind:
        watch = behind.watch(task_id)
        seen = [await next_of(watch)]
        await client.cancel(task_id)
        while recorded := await next_of(watch):
            seen.append(recorded)
    assert seen == await client.events(task_id)


async def test_a_paused_reader_and_a_stream_with_no_heartbeats_are_left_alone(client, relay, connect):
    task_id = await client.create("desk")
    relay.stalls.update(Events=[1], Create=[0, 0])
    async with connect() as behind:
        reading = asyncio.ensure_future(result(behind.events, task_id))
        await relay.heard.get()
        watch = behind.watch(task_id)
        await next_of(watch)
        quiet = [relay.open["Watch"][-1], relay.open["Events"][-1]]
        await result(behind.create, "desk")  # It sits out two silences.
        assert quiet == relay.open["Watch"] + relay.open["Events"]
    await asyncio.gather(reading, return_exceptions=True)


async def test_a_store_that_stays_silent_is_an_error_that_says_so(relay, connect):
    relay.stalls["Create"] = [0]
    async with connect(connect_timeout=0) as behind:
        with pytest.raises(Unavailable, match="sent nothing for"):
            await result(behind.run, "desk", "Go")


async def test_heartbeats_keep_a_stream_and_its_reader_can_still_cancel(client, relay, monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT_S", 0.01)
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.1)
    task_id = await client.create("desk", "Go", queue="unserved")
    async with Client(relay.address) as behind:
        waiting = asyncio.ensure_future(behind.wait(task_id))
        await relay.heard.get()
        first = [*relay.open["Watch"]]
        for _ in range(50):
            await relay.heard.get()
        assert relay.open["Watch"] == first
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting
