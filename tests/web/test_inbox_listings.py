"""What the inbox asks of the HTTP API: dismissing a failure, keeping a finding, and spent budgets."""

import asyncio
import io

from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call
from tests.support.data import exported, problems


@tool(timeout=0.01)
async def wire() -> str:
    await asyncio.Event().wait()


async def listed(http, **query):
    return (await http.get("/v1/tasks", params=query)).json()["tasks"]


async def test_a_dismissed_failure_stays_dismissed_and_can_be_retried(http, client, host):
    await host(Agent("a", ScriptedModel([call("wire")]), tools=[wire]))
    seen, unseen = [(await client.run("a", "Go")).task_id for _ in range(2)]

    async def resolve(task_id, **body):
        return await http.post(f"/v1/tasks/{task_id}/resolve", json=body)

    replies = [(await resolve(seen, dismiss_failure=True, note=note)).json() for note in ("Known", "Again")]
    assert [reply.get("repeat", False) for reply in replies] == [False, True]
    assert (await client.get(seen)).unknown_outcomes == 1
    assert await problems(client) == []
    archive = await exported(client, seen)
    await client.delete(seen)
    await client.import_file(io.BytesIO(archive))
    assert [task["id"] for task in await listed(http, status="failed", undismissed=True)] == [unseen]
    retried = await client.wait(await client.retry(seen))
    assert "resolved" not in str(await client.events(retried.task_id))

    live = await client.create("a")
    assert "no failure to dismiss" in (await resolve(live, dismiss_failure=True)).text
    assert "takes no call_id" in (await resolve(unseen, dismiss_failure=True, call_id="wire")).text
    for happened, status in [(True, 200), (True, 200), (False, 409)]:
        response = await resolve(unseen, call_id="wire", happened=happened, keep_earlier=True)
        assert response.status_code == status


async def test_the_inbox_lists_only_the_failures_that_nobody_has_dealt_with(client, host):
    await host(Agent("a", ScriptedModel([])))
    left, dismissed, retried = [(await client.run("a", "Go")).task_id for _ in range(3)]
    assert [(await client.dismiss(dismissed, note="Known")).repeat for _ in range(2)] == [False, True]
    again = (await client.wait(await client.retry(retried))).task_id

    async def open_failures():
        found = await client.tasks(statuses=["failed"], roots_only=True, newest_only=True, undismissed=True)
        return {task.id for task in found}

    assert await open_failures() == {left, again}
    assert await problems(client) == []
    for task_id in (left, dismissed, retried):
        archive = await exported(client, task_id)
        await client.delete(task_id)
        await client.import_file(io.BytesIO(archive))
    assert await open_failures() == {left, again}


async def test_a_task_that_waits_on_a_budget_is_listed_with_the_task_that_has_it(http, client, host):
    child = Agent("child", ScriptedModel(["Done."]))
    script = [call("delegate", agent="child", task="Go"), "Done."]
    await host(Agent("parent", ScriptedModel(script), subagents=[child]))
    await client.run("parent", "Go")
    owner = (await client.run("parent", "Go", config={"budget": {"tokens": 1}})).task_id
    found = await listed(http, over_budget=True)
    assert [(task["agent"], task["spent_budget_id"]) for task in found] == [("child", owner)]
    await client.set_budget(owner, tokens=100_000)
    assert await listed(http, over_budget=True) == []
