"""Proxies cut idle streams, cap their age and reset them; clients ping."""

import asyncio

import grpc
import pytest
from support.agents import Gate
from support.proxy import GOAWAY, PING, open_proxy
from support.wire import notice

from noeta_client import Client
from noeta_client.connection import KEEPALIVE_MS
from noeta_server import Agent, serving
from noeta_server.models import ScriptedModel, call
from noeta_server.rpc import streams


@pytest.mark.parametrize("habit", [{"idle_s": 0.1}, {"max_age_s": 0.1}, {}], ids=["idle", "age", "reset"])
async def test_a_watch_sees_every_seq_once(server, wire, habit):
    task = await wire.claim_new(text="Go")
    async with open_proxy(server.address, **habit) as proxy, Client(proxy.address) as client:
        watch = client.watch(task.task_id)
        seqs = [(await anext(watch)).seq]
        for _ in range(3):
            reading = asyncio.ensure_future(anext(watch))
            connections = proxy.seen["connection"]
            if not habit:
                proxy.reset()
            await proxy.until(lambda seen, before=connections: seen["connection"] > before)
            await wire.append(task, notice("More"))
            seqs.append((await reading).seq)
        await wire.finish(task, "Done")
        seqs += [recorded.seq async for recorded in watch]
    assert seqs == list(range(1, task.last_seq + 1))


async def test_heartbeats_keep_a_quiet_watch_from_looking_idle(server, wire, monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT_S", 0.02)
    task = await wire.claim_new(text="Go")
    async with open_proxy(server.address, idle_s=0.5) as proxy, Client(proxy.address) as client:
        waiting = asyncio.ensure_future(client.wait(task.task_id))
        data_frame = 0
        await proxy.until(lambda seen: seen[data_frame] > 30 or seen["cut"])
        await wire.finish(task, "Done")
        assert (await waiting).answer == "Done"
    assert proxy.seen["connection"] == 1


@pytest.mark.parametrize("store_settings", [{"lease_s": 1.0}])
async def test_broken_streams_lose_no_lease(server, client, host):
    gate = Gate()
    agent = Agent("desk", tools=[gate.tool], model=ScriptedModel([call("hold"), "Done."]))
    async with open_proxy(server.address, max_age_s=0.25) as proxy:
        await host(agent, address=proxy.address)
        running = asyncio.ensure_future(client.run("desk", "Go"))
        await gate.entered.wait()
        rival = await host(agent)
        proxy.reset()
        # Two channels, so these cuts take longer than a lease.
        await proxy.until(lambda seen: seen["cut"] >= 10)
        assert rival.describe().claims == 0
        gate.open()
        outcome = await running
    log = await client.events(outcome.task_id)
    [finished] = [each.event.tool_finished for each in log if each.event.HasField("tool_finished")]
    assert (outcome.answer, gate.starts, finished.result.is_error) == ("Done.", 1, False)


@pytest.mark.parametrize(("floor_ms", "sent_away"), [(20, False), (5_000, True)])
async def test_only_pings_faster_than_the_floor_get_goaway(monkeypatch, floor_ms, sent_away):
    """The floor is scaled down, so that pings every 100 ms stand for a client's."""
    assert serving.PING_FLOOR_MS * 2 <= KEEPALIVE_MS
    monkeypatch.setattr(serving, "PING_FLOOR_MS", floor_ms)
    options = [
        ("grpc.keepalive_time_ms", 100),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
    ]
    async with (
        serving.serve_grpc("127.0.0.1:0", [], str) as server,
        open_proxy(server.address) as proxy,
        grpc.aio.insecure_channel(proxy.address, options) as channel,
    ):
        await channel.channel_ready()
        await proxy.until(lambda seen: seen[PING] >= 8 or seen[GOAWAY])
        assert bool(proxy.seen[GOAWAY]) == sent_away
