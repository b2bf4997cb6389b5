"""Live text is sent only while someone watches, and a watcher who joins late still gets all of it."""

import asyncio

from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.rpc.streaming.live import LiveHub
from tests.support.agents import Dictating, live_text_of, read_text


async def test_each_watcher_gets_the_reply_once_from_its_start_whenever_it_joins(host, client):
    await host(Agent("a", model := Dictating()))
    task_id = await client.create("a", "Hi")
    await model.say("Once ")
    async with live_text_of(client, task_id) as first:
        await read_text(first, "Once ")
        await model.say("upon ")
        await read_text(first, "upon ")
        async with live_text_of(client, task_id) as second:
            await read_text(second, "Once upon ")
            await model.say("a time")
            await read_text(first, "a time")
            await read_text(second, "a time")


async def test_an_unwatched_reply_is_not_sent_but_a_stop_keeps_it(host, client, monkeypatch):
    requests, pass_on = asyncio.Queue(), LiveHub.pass_on
    monkeypatch.setattr(LiveHub, "pass_on", lambda *args: requests.put_nowait(args[2]) or pass_on(*args))
    await host(Agent("a", model := Dictating()))
    task_id = await client.create("a", "Hi")
    await model.say("Once ")
    assert [piece.text for piece in (await requests.get()).texts] == ["Once "]
    await requests.get()
    await model.say("upon")
    for _ in range(2):
        assert await requests.get() == pb.PublishRequest()
    await client.cancel(task_id, turn_only=True)
    await client.wait(task_id)
    records = [each.event.extension_recorded.core for each in await client.events(task_id)]
    assert [each.turn_stopped.partial for each in records if each.HasField("turn_stopped")] == ["Once upon"]
