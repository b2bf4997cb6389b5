"""A caller's context reaches the code that works for that caller, and no other."""

import json

import httpx2
import pytest

from noeta_client.errors import InvalidRequest, TooLarge
from noeta_server import Agent, ToolContext, tool, workflow
from noeta_server.models import call
from tests.support.agents import Gate, Recording, spoken


@tool
async def whoami(ctx: ToolContext) -> str:
    return ctx.context.get("user", "nobody").upper()


def desk(*tools):
    """Calls the tool that the last message names, and answers with its result."""

    def script(request):
        last = spoken(request.messages)[-1]
        return last.removeprefix("-> ") if last.startswith("-> ") else call(last)

    return Agent("desk", Recording(script), tools=[whoami, *tools])


async def answers(client, task):
    await client.wait(task)
    waits = [each.event.waiting for each in await client.events(task) if each.event.HasField("waiting")]
    return [json.loads(each.detail_json)["answer"] for each in waits]


async def test_queued_messages_each_run_with_their_own_context(client, host):
    gate = Gate()
    await host(agent := desk(gate.tool))
    task = await client.create("desk", "hold", context={"user": "owner"})
    await gate.entered.wait()
    await client.send(task, "whoami", context={"user": "ann"})
    await client.send(task, "whoami", context={"user": "bob"}, when="now")
    await client.send(task, "whoami")
    gate.open()
    assert await answers(client, task) == ["hold finished", "ANN", "BOB", "OWNER"]
    assert "owner" not in repr(agent.model.requests)


async def test_a_fork_has_the_context_at_its_point_unless_it_is_given_one(client, host):
    await host(desk())
    task = await client.create("desk", context={"user": "owner"})
    await client.send(task, "whoami", context={"user": "ann"})
    await client.wait(task)
    assert await answers(client, await client.fork(task, "whoami")) == ["ANN"]
    assert await answers(client, await client.fork(task, "whoami", context={"user": "bob"})) == ["BOB"]


async def test_children_and_successors_inherit_and_a_later_message_changes_nothing(client, host):
    @workflow
    async def flow(ctx, text):
        if text == "first":
            await ctx.signal("message")
            ctx.context["user"] = "changed"
            await ctx.continue_as_new("second")
        return f"{ctx.context['user']} {(await ctx.task('desk', 'whoami')).answer}"

    await host(flow, desk())
    task = await client.create("flow")
    await client.send(task, "first", context={"user": "ann"})
    await client.send(task, "go", context={"user": "bob"})
    assert (await client.wait(task)).answer == "ann ANN"


async def test_http_takes_a_context(client, host, web, server):
    await host(desk())
    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {server.token}"}, timeout=None) as http:
        body = {"agent": "desk", "input": "whoami", "context": {"user": "ann"}}
        task = (await http.post(f"http://{web.address}/v1/tasks", json=body)).json()["task_id"]
    assert await answers(client, task) == ["ANN"]


async def test_a_context_must_be_a_small_object(client, host):
    await host(desk())
    with pytest.raises(InvalidRequest, match="context must be a JSON object"):
        await client.run("desk", "whoami", context=["ann"])
    with pytest.raises(TooLarge, match="64 KiB"):
        await client.send(await client.create("desk"), "whoami", context={"a": "x" * 70_000})
