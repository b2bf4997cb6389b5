"""Labels that a workflow gives its tasks."""

import asyncio
import io
import json

import pytest

from noeta_client import InvalidRequest, TooLarge
from noeta_server import Agent, workflow
from noeta_server.models import ModelError, ScriptedModel
from tests.support.agents import Recording, reply

DESK = Agent("desk", Recording(lambda request: reply("Done.", uncached=30, output=70), name="m"))
RUN = {"customer": "house", "job": "nightly"}


def nightly(agent, customers, text="hi"):
    @workflow(name="nightly")
    async def run(ctx, _: str) -> list[str]:
        tasks = [ctx.task(agent, text, labels={"customer": each, "tier": "a"}) for each in customers]
        results = await ctx.wave("all", tasks)
        await ctx.approval("End?")
        return [result.task_id for result in results]

    return run


async def finish(client, paused):
    [request] = paused.pending
    await client.answer(request.task_id, request.request_id, "allow")
    outcome = await client.wait(request.task_id)
    assert outcome.status == "done"
    return outcome


async def test_they_reach_descendants_filters_usage_exports_and_forks(client, deploy):
    @workflow
    async def middle(ctx, text: str) -> None:
        await ctx.task("desk", text)

    await deploy(nightly("middle", ["c1", "c2", "c2"]), middle, DESK)
    root = (await finish(client, await client.run("nightly", "Go", labels=RUN))).task_id
    exported = b"".join([chunk async for chunk in client.export()])
    assert (await client.delete_many(labels={"customer": "c1"})).matched == 0
    await client.delete(root)
    await client.import_file(io.BytesIO(exported))

    wanted = {"customer": "c1", "job": "nightly", "tier": "a"}
    found = await client.tasks(labels={"customer": "c1"})
    assert [(task.agent, task.labels) for task in found] == [("desk", wanted), ("middle", wanted)]
    spend = [(group.value, group.tasks, group.tokens) for group in await client.usage_by("customer")]
    assert spend == [("c1", 2, 100), ("c2", 4, 200), ("house", 1, 0)]
    assert not [each async for report in client.verify() for each in report.problems]
    assert (await client.get(await client.fork(found[0].id, "More"))).labels == wanted


async def test_each_customer_of_a_wave_has_its_own_limit(client, deploy):
    async def hang(request):
        await asyncio.Event().wait()

    await deploy(nightly("stuck", ["c1", "c1", "c2"]), Agent("stuck", ScriptedModel(hang, name="m")))
    await client.set_limit(model="m", per="customer", concurrency=1)
    await client.create("nightly", "Go", labels=RUN)
    async with asyncio.timeout(20):
        while True:
            use = [each for limit in await client.limits() for each in limit.use]
            if sum(each.running + each.waiting for each in use) == 3:
                break
    assert {each.value: (each.running, each.waiting) for each in use} == {"c1": (1, 1), "c2": (1, 0)}


async def test_changing_them_is_no_edit(client, deploy):
    await deploy(nightly("desk", ["c1"]), DESK)
    paused = await client.run("nightly", "Go")
    await deploy(nightly("desk", ["c2"]), DESK)
    await finish(client, paused)
    assert [task.labels["customer"] for task in await client.tasks(agent="desk")] == ["c1"]


async def test_an_edited_wave_gives_each_customer_its_own_task_back(client, deploy):
    await deploy(nightly("desk", ["c1", "c2"]), DESK)
    paused = await client.run("nightly", "Go")
    await deploy(nightly("desk", ["c0", "c2", "c1"]), DESK)
    [request] = paused.pending
    await client.answer(request.task_id, request.request_id, "allow")
    outcome = await client.wait(request.task_id)
    if outcome.pending:
        outcome = await finish(client, outcome)
    ids = json.loads(outcome.answer)
    assert [(await client.get(each)).labels["customer"] for each in ids] == ["c0", "c2", "c1"]
    assert len(await client.tasks(agent="desk")) == 3


async def test_retries_keep_labels_and_priority(client, deploy):
    def refuse(request):
        raise ModelError("No.")

    @workflow
    async def flow(ctx, text: str) -> None:
        await ctx.wave("all", [ctx.task("desk", text, labels={"customer": "c1"}, priority=7)], retries=1)

    await deploy(flow, Agent("desk", ScriptedModel(refuse)))
    first = await client.run("flow", "Go", labels=RUN, priority=2)
    assert first.status == "failed"
    before = len(await client.tasks(agent="desk"))
    await client.retry(first.task_id)
    assert (await client.wait(first.task_id)).status == "failed"

    attempts, runs = await client.tasks(agent="desk"), await client.tasks(agent="flow")
    assert len(attempts) > before == 2
    assert all((task.labels, task.priority) == (RUN | {"customer": "c1"}, 7) for task in attempts)
    assert [(task.labels, task.priority) for task in runs] == [(RUN, 2)] * 2


async def test_bad_ones_are_refused(client, deploy):
    bad = [{"a b": "c"}, {"a": ""}, {"a": 1}, {"a": None}, {"a": "\0"}, {"a": "x" * 257}, ["a=b"]]

    @workflow
    async def flow(ctx, text: str) -> None:
        for labels in bad:
            with pytest.raises((InvalidRequest, TooLarge), match="label"):
                ctx.task("desk", text, labels=labels)
        await ctx.task("desk", text, labels={f"k{n}": "v" for n in range(15)})

    await deploy(flow, DESK)
    assert "more than 16 labels" in str(await client.run("flow", "Go", labels=RUN))
    assert await client.tasks(agent="desk") == []
