"""Server-sent events."""

import json

import httpx2
import pytest

from noeta_client.connection import Target
from noeta_server import Agent
from noeta_server.transport.admission import Limits
from noeta_server.web import serve_http
from tests.support.agents import Stalling


@pytest.fixture
async def task(host, client):
    await host(Agent("teller", model=Stalling()))
    return await client.create("teller")


async def data_of(lines, event):
    async for line in lines:
        if line == f"event: {event}":
            return json.loads((await anext(lines)).removeprefix("data: "))
    raise AssertionError(f"the stream ended with no {event}")


async def test_a_watch_streams_text_closes_at_the_end_and_resumes(http, client, task):
    path = f"/v1/tasks/{task}/watch"
    async with http.stream("GET", f"{path}?live_text=true") as response:
        assert response.headers["content-type"] == "text/event-stream"
        lines = response.aiter_lines()
        await client.send(task, "Tell")
        assert (await data_of(lines, "live_text"))["text"] == "Once upon"
        await client.cancel(task)
        assert "TaskEnded" in [line async for line in lines][-2]
    resumed = await http.get(f"{path}?after=1", headers={"Last-Event-ID": "3"})
    ids = [int(line[4:]) for line in resumed.text.split("\n") if line.startswith("id: ")]
    assert ids == list(range(4, (await client.get(task)).last_seq + 1))
    finished = await http.get(path, headers={"Last-Event-ID": str(ids[-1])})
    assert (finished.status_code, finished.text) == (200, "")


async def test_an_idle_watch_has_a_heartbeat_and_ends_when_its_token_is_revoked(http, client, task):
    await client.wait(task)
    headers = {"Authorization": f"Bearer {(await client.create_token('viewer', 'read')).secret}"}
    after = (await client.get(task)).last_seq
    async with http.stream("GET", f"/v1/tasks/{task}/watch?after={after}", headers=headers) as response:
        lines = response.aiter_lines()
        assert await anext(lines) == ": heartbeat"
        await client.revoke_token("viewer")
        assert (await data_of(lines, "error"))["error"]["reason"] == "BAD_TOKEN"


@pytest.mark.parametrize("store_settings", [{"limits": Limits(streams=8)}])
async def test_a_reader_that_leaves_gives_its_stream_back(http, task):
    for _ in range(20):
        async with http.stream("GET", f"/v1/tasks/{task}/watch") as response:
            assert response.status_code == 200


async def test_stopping_the_server_ends_its_watches_cleanly(server, task, caplog):
    async with httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {server.token}"}, trust_env=False, timeout=60
    ) as http:
        async with serve_http("127.0.0.1:0", Target(server.address)) as web:
            response = await http.send(
                http.build_request("GET", f"{web.url}/v1/tasks/{task}/watch"), stream=True
            )
        assert b"TaskCreated" in await response.aread()
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]
