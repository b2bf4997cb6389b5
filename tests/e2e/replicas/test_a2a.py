"""The official A2A client, and two store processes on one database, of which one is killed."""

import asyncio
from contextlib import aclosing

import pytest
from a2a.client import A2AClientError
from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import ParseDict

from noeta_server import Agent, Runner, RunnerSettings
from noeta_server.models import Model
from tests.support.a2a_clients import TRANSPORTS, official_client, saying
from tests.support.agents import reply

TOKEN = "one-token-for-both"
STORY = ["Once ", "upon ", "a ", "time."]


class Telling(Model):
    """Writes one word of the story each time that it is let."""

    name = "telling"

    def __init__(self):
        self.allowed, self.calls = asyncio.Semaphore(0), 0

    async def complete(self, request, stream):
        self.calls += 1
        for word in STORY:
            await self.allowed.acquire()
            stream.write(word)
        return reply("".join(STORY))


class Reader:
    """Builds the answer from a stream's events, as A2A says to."""

    def __init__(self):
        self.text, self.task_id, self.state = "", None, None

    async def read(self, events, until=None):
        async for event in events:
            if event.HasField("task"):
                self.task_id = event.task.id
                self.text = "".join(part.text for each in event.task.artifacts for part in each.parts)
            elif event.HasField("artifact_update"):
                update = event.artifact_update
                self.text = self.text * update.append + "".join(part.text for part in update.artifact.parts)
            else:
                self.state = event.status_update.status.state
            assert "".join(STORY).startswith(self.text)
            if self.text == until:
                return


@pytest.mark.long
@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_stream_goes_on_at_another_replica_when_its_store_is_killed(cluster, postgres_url, transport):
    flags = "--listen=127.0.0.1:0", f"--db={postgres_url}", f"--token={TOKEN}"
    stores = [cluster.start("store", *flags).ready() for _ in range(2)]
    first, second = [store.expect(r"^console: (\S+)/$")[1] + "/a2a/teller" for store in stores]
    model, reader = Telling(), Reader()
    send = ParseDict(saying("A story"), a2a.SendMessageRequest())
    async with (
        Runner(
            [Agent("teller", model)],
            RunnerSettings(address=stores[1].address, token=TOKEN, home=cluster.home),
        ),
        official_client(first, TOKEN, transport) as doomed,
        official_client(second, TOKEN, transport) as survivor,
    ):
        async with aclosing(doomed.send_message(send)) as events:
            model.allowed.release()
            await reader.read(events, until="Once ")
            stores[0].kill()
            model.allowed.release()
            with pytest.raises(A2AClientError):
                await reader.read(events)
        task_id = reader.task_id

        async with aclosing(survivor.send_message(send)) as events:
            assert (await anext(events)).task.id == task_id
        async with aclosing(survivor.subscribe(a2a.SubscribeToTaskRequest(id=task_id))) as events:
            await reader.read(events, until="Once upon ")
            model.allowed.release()
            model.allowed.release()
            await reader.read(events)
        assert (reader.text, reader.state) == ("".join(STORY), a2a.TASK_STATE_COMPLETED)

        await (late := Reader()).read(survivor.send_message(send))
        assert (late.task_id, late.text) == (task_id, reader.text)
        assert [task.id for task in (await survivor.list_tasks(a2a.ListTasksRequest())).tasks] == [task_id]
    assert model.calls == 1
