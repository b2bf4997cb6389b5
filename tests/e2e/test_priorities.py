"""Priorities, through the clients, HTTP, the command line, schedules and waves."""

import io
import json

import httpx2
import pytest

from noeta_client import InvalidRequest
from noeta_server import Agent, workflow
from noeta_server.models import ScriptedModel

DESK = Agent("desk", ScriptedModel(["Done."]))


async def test_bad_priorities_are_refused(client, host):
    await host(DESK)
    for priority in 1001, -1001, 2**40, 1.5, "high", True:
        with pytest.raises(InvalidRequest, match="priority"):
            await client.create("desk", priority=priority)
        with pytest.raises(InvalidRequest, match="priority"):
            await client.put_schedule("nightly", "0 3 * * *", "desk", "Go", priority=priority)
    assert await client.tasks() == []


async def test_a_priority_survives_a_fork_an_export_and_an_import(client, host):
    await host(DESK)
    first = (await client.run("desk", "Go", priority=-7)).task_id
    exported = b"".join([chunk async for chunk in client.export()])
    await client.delete(first)
    await client.import_file(io.BytesIO(exported))
    assert (await client.get(await client.fork(first, "More"))).priority == -7


async def test_over_http_and_the_command_line(server, web, client, host, noeta):
    await host(DESK)
    headers = {"Authorization": f"Bearer {server.token}"}
    async with httpx2.AsyncClient(
        base_url=f"http://{web.address}", headers=headers, trust_env=False, timeout=None
    ) as http:
        made = (await http.post("/v1/tasks", json={"agent": "desk", "priority": 4})).json()
        assert (await http.get(f"/v1/tasks/{made['task_id']}")).json()["priority"] == 4
        assert (await http.post("/v1/tasks", json={"agent": "desk", "priority": 1001})).status_code == 400
    assert (await noeta("run", "--agent", "desk", "--priority", "-2", "Go"))[0] == 0
    assert [task.priority for task in await client.tasks()] == [-2, 4]
    added = "schedule", "add", "nightly", "0 3 * * *", "Go", "--agent", "desk", "--priority", "3", "--json"
    assert json.loads((await noeta(*added))[1])["definition"]["priority"] == 3


async def test_a_waves_tasks_have_their_own_priority_or_the_runs_and_changing_it_is_no_edit(client, deploy):
    def flow(urgent):
        @workflow(name="flow")
        async def run(ctx, text: str) -> None:
            await ctx.wave("all", [ctx.task("desk", "plain"), ctx.task("desk", "urgent", priority=urgent)])
            await ctx.approval("End?")

        return run

    await deploy(flow(9), DESK)
    [request] = (await client.run("flow", "Go", priority=2)).pending
    await deploy(flow(8), DESK)
    await client.answer(request.task_id, request.request_id, "allow")
    assert (await client.wait(request.task_id)).status == "done"
    children = await client.tasks(parent_id=request.task_id)
    assert sorted((task.title, task.priority) for task in children) == [("plain", 2), ("urgent", 9)]
