"""A stream whose store is killed goes on at another replica."""

import asyncio

import pytest
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import A2AError

from noeta_server import Agent
from noeta_server.models import Model
from tests.support.a2a_clients import official_client
from tests.support.a2a_messages import answer, message, rebuilt, send, state
from tests.support.agents import reply


class Pausing(Model):
    name = "pausing"

    def __init__(self):
        self.calls, self.go_on = 0, asyncio.Event()

    async def complete(self, request, stream):
        self.calls += 1
        stream.write("Once upon")
        await self.go_on.wait()
        stream.write(" a time.")
        return reply("Once upon a time.")


@pytest.fixture
def store_settings(shared_url):
    return {"db_url": shared_url, "token": "one-token-for-both"}


@pytest.mark.long
async def test_a_killed_stores_stream_is_rebuilt_on_another(
    cluster, server, shared_url, host, connect, transport
):
    await host(Agent("a", model := Pausing()))
    cluster.env["NOETA_TOKEN"] = server.token
    doomed = await asyncio.to_thread(cluster.store, "--db", shared_url)
    address = doomed.expect(r"^console: http://(\S+?)/")[1]
    async with official_client(f"http://{address}/a2a/a", server.token, transport) as peer:
        updates = peer.send_message(message("Tell", id="m"))
        task = await rebuilt(updates, until=answer)
        doomed.kill()
        with pytest.raises(A2AError):
            await rebuilt(updates, task)

    peer = await connect("a")
    updates = peer.subscribe(a2a.SubscribeToTaskRequest(id=task.id))
    assert state((await anext(updates)).task) == "working"
    # The chunks are applied to what the first stream left.
    await rebuilt(updates, task, until=answer)
    assert answer(task) == "Once upon"
    model.go_on.set()
    await rebuilt(updates, task)
    assert (state(task), answer(task)) == ("completed", "Once upon a time.")
    assert (answer(await send(peer, "Tell", id="m")), model.calls) == (answer(task), 1)
