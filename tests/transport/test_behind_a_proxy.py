"""Proxies cut idle streams, cap their age and reset them; clients ping."""

import asyncio
from contextlib import closing

import pytest

from noeta_client import Client
from noeta_client.connection import KEEPALIVE_MS
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.rpc.streaming import streams
from noeta_server.transport import serving
from tests.support.agents import Gate
from tests.support.servers.launching import POLL_S
from tests.support.servers.proxy import DATA, GOAWAY, PING, SETTINGS, open_proxy, read_frame
from tests.support.servers.wire import notice
from tests.support.stores import Clock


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
        await proxy.until(lambda seen: seen[DATA] > 30 or seen["cut"])
        await wire.finish(task, "Done")
        assert (await waiting).answer == "Done"
    assert proxy.seen["connection"] == 1


@pytest.mark.parametrize("store_settings", [{"lease_s": 0.6, "clock": Clock()}])
async def test_broken_streams_lose_no_lease(server, client, host, store_settings):
    gate, clock = Gate(), store_settings["clock"]
    agent = Agent("desk", tools=[gate.tool], model=ScriptedModel([call("hold"), "Done."]))
    async with open_proxy(server.address) as proxy:
        await host(agent, address=proxy.address)
        running = asyncio.ensure_future(client.run("desk", "Go"))
        await gate.entered.wait()
        rival = await host(agent)
        # Two and a half leases. The clock moves on only once both runners have been heard from again,
        # which may once be through a claim and not a renewal.
        for break_connections in [proxy.reset, proxy.cut] * 3:
            break_connections()
            clock.now += 0.25
            while any(runner.seen_at < clock.now for runner in await client.runners()):
                await asyncio.sleep(POLL_S)
        assert proxy.seen["connection"] > 6
        assert rival.describe().claims == 0
        gate.open()
        outcome = await running
    log = await client.events(outcome.task_id)
    [finished] = [each.event.tool_finished for each in log if each.event.HasField("tool_finished")]
    assert (outcome.answer, gate.starts, finished.result.is_error) == ("Done.", 1, False)


@pytest.mark.parametrize(("floor_ms", "last_frame"), [(5, PING), (5_000, GOAWAY)])
async def test_only_pings_faster_than_the_floor_get_goaway(monkeypatch, floor_ms, last_frame):
    """Scaled down, with pings framed by hand: gRPC's own client sends one a second at most."""
    assert serving.PING_FLOOR_MS * 2 <= KEEPALIVE_MS
    monkeypatch.setattr(serving, "PING_FLOOR_MS", floor_ms)

    def frame(kind, payload=b""):
        return len(payload).to_bytes(3) + bytes([kind]) + bytes(5) + payload

    async with serving.serve_grpc("127.0.0.1:0", [], str) as server:
        reader, writer = await asyncio.open_connection(*server.address.split(":"))
        with closing(writer):
            writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS))
            for _ in range(8):
                writer.write(frame(PING, bytes(8)))
                while (kind := (await read_frame(reader))[3]) not in (PING, GOAWAY):
                    pass
                if kind == GOAWAY:
                    break
                await asyncio.sleep(0.03)  # The client's interval.
    assert kind == last_frame
