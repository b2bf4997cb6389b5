import asyncio
import hashlib
from contextlib import aclosing, suppress

import pytest

from noeta_client import AgentNotFound, BadToken, Client, Image, SyncClient, TaskNotFound, codec
from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.rpc.server import StoreSettings, serve_store


@pytest.fixture
async def desk(host):
    await host(Agent("desk", model=ScriptedModel(["One.", "Two.", "Three."])))


class Relay:
    """A TCP relay to the store, which can lose the store's replies and cut its connections."""

    def __init__(self, address):
        self._host, _, self._port = address.rpartition(":")
        self._writers = []
        self.mute = False

    async def serve(self, reader, writer):
        store_reader, store_writer = await asyncio.open_connection(self._host, self._port)
        self._writers += [writer, store_writer]
        await asyncio.gather(self._copy(reader, store_writer, False), self._copy(store_reader, writer, True))

    async def _copy(self, reader, writer, from_store):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if not (from_store and self.mute):
                    writer.write(data)
        writer.close()

    def cut(self):
        self.mute = False
        while self._writers:
            self._writers.pop().transport.abort()


@pytest.fixture
async def relay(server):
    relay = Relay(server.address)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as listener:
        address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        async with Client(address, token=server.token) as relay.client:
            yield relay
        relay.cut()


def bodies(log):
    return [item.body for recorded in log for item in recorded.event.input_taken.items]


async def test_both_clients_find_the_store_through_the_home(desk):
    async with Client() as client:
        assert (await client.run("desk", "Hello")).answer == "One."
    with SyncClient() as client:
        outcome = await asyncio.to_thread(client.run, "desk", "Hello")
        log = await asyncio.to_thread(list, client.watch(outcome.task_id))
    assert (outcome.status, outcome.answer, outcome.pending) == ("done", "One.", [])
    assert [recorded.seq for recorded in log] == list(range(1, outcome.last_seq + 1))


async def test_loopback_ignores_an_http_proxy(server, relay, monkeypatch):
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("grpc_proxy", f"http://{relay.client.address}")
    async with Client() as client:
        assert await client.agents() == []


async def test_a_message_whose_acknowledgement_is_lost_is_delivered_once(desk, client, relay):
    task_id = await relay.client.create("desk")
    relay.mute = True
    sending = asyncio.create_task(relay.client.send(task_id, "Hello"))
    async with aclosing(client.watch(task_id)) as log:
        async for recorded in log:
            if recorded.event.HasField("input_taken"):
                break
    relay.cut()
    assert (await sending).repeat
    await client.wait(task_id)
    assert len(bodies(await client.events(task_id))) == 1


async def test_a_watch_cut_at_every_turn_has_no_gap_or_repeat(desk, client, relay):
    task_id = await client.create("desk", "Hello")
    seen, turns = [], 0
    async for recorded in relay.client.watch(task_id):
        seen.append(recorded)
        if recorded.event.HasField("waiting"):
            relay.cut()
            turns += 1
            await (client.send(task_id, "More") if turns < 3 else client.cancel(task_id))
    assert turns == 3
    assert seen == await client.events(task_id)


async def test_a_call_waits_for_a_store_that_restarts(home):
    async with serve_store(StoreSettings(home=home, listen="127.0.0.1:0")) as first:
        client = Client(connect_timeout=0)
        blob_id = await client.put_blob(b"kept")
    async with client:
        getting = asyncio.create_task(client.get_blob(blob_id))
        async with serve_store(StoreSettings(home=home, listen=first.address)):
            assert await getting == b"kept"


async def test_a_large_image_travels_as_a_blob_and_a_small_one_inline(desk, client):
    large = bytes(range(256)) * (5 * MIB // 256)
    images = [Image(media_type="image/png", data=data) for data in (b"small", large)]
    outcome = await client.run("desk", "Look", images=images)
    [body] = bodies(await client.events(outcome.task_id))
    text, small, uploaded = body.message.message.content
    assert (text.text, small.image.data, uploaded.image.data) == ("Look", b"small", b"")
    assert uploaded.image.blob_id == hashlib.sha256(large).hexdigest()
    assert await client.get_blob(uploaded.image.blob_id) == large
    assert await client.get_blob(uploaded.image.blob_id, offset=MIB - 1, length=2) == b"\xff\x00"


async def test_an_upload_that_is_refused_in_the_middle_of_a_write_gets_its_reason(server):
    data = bytes(20 * MIB)
    async with Client(server.address, token="wrong", connect_timeout=60) as stranger:
        # gRPC loses the status of about one such call in five.
        for _ in range(20):
            with pytest.raises(BadToken):
                await stranger.put_blob(data)


async def test_text_and_json_come_back_exactly(desk, client):
    data = {"id": 9007199254740993, "n": 3, "half": "\ud83d"}
    task_id = await client.create("desk", "a\0b\ud83d", config=data)
    await client.signal(task_id, "order", data)
    await client.wait(task_id)
    log = await client.events(task_id)
    lines = b"\n".join(map(codec.encode, log)).decode()
    assert lines.count('{"id":9007199254740993,"n":3,"half":"\ufffd"}') == 2
    assert bodies(log)[0].message.message.content[0].text == "a\0b\ufffd"


async def test_a_real_log_round_trips_through_json(desk, client):
    task_id = await client.create("desk", "Hello")
    await client.wait(task_id)
    await client.post(task_id, pb.InboxBody(cancel={}))
    assert (await client.wait(task_id)).status == "cancelled"
    log = await client.events(task_id)
    assert [codec.decode(codec.encode(recorded), pb.Recorded) for recorded in log] == log


async def test_a_fork_goes_on_with_the_same_agent_and_config(desk, client):
    first = await client.run("desk", "Hello", config={"team": "a"})
    fork = await client.fork(first.task_id, "More", config={"max_turns": 5})
    outcome = await client.wait(fork)
    assert (outcome.status, outcome.answer) == ("done", "Two.")
    [created] = await client.events(fork, through=1)
    config = codec.to_builtins(created.event.task_created.config)
    assert config == {"max_turns": 5, "one_shot": True, "team": "a"}
    assert [task.id for task in await client.tasks(statuses=["done"])] == [fork, first.task_id]
    assert [agent.name for agent in await client.agents()] == ["desk"]
    assert [runner.alive for runner in await client.runners()] == [True]
    assert await client.pending() == []


async def test_refusals_are_typed(desk, server, client):
    with pytest.raises(TaskNotFound):
        await client.wait("nothing")
    with pytest.raises(AgentNotFound, match="desk"):
        await client.run("dusk", "Hello")
    async with Client(server.address, token="wrong") as stranger:
        with pytest.raises(BadToken, match="NOETA_TOKEN"):
            await stranger.tasks()
