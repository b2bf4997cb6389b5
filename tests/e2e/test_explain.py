import re

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, workflow
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.plugins import Plugin, Questions
from tests.support.agents import Gate, Stalling, crash, until
from tests.support.stores import Clock
from tests.support.workflows import parked


async def told(client, task_id):
    return [
        f"{pb.FindingKind.Name(each.kind).removeprefix('FINDING_KIND_')}: {each.text} / {each.remedy}"
        for each in await client.explain(task_id)
    ]


async def test_it_names_the_request_and_the_descendant_that_hold_up_a_tree(client, host):
    ask = call("ask_user", questions=[{"id": "q", "question": "Which one?"}])
    child = Agent(
        "child",
        ScriptedModel([[ask, call("pay")]]),
        tools=[Gate("pay", approval=True).tool],
        plugins=[Questions()],
    )
    await host(
        Agent("parent", ScriptedModel([call("delegate", agent="child", task="Go")]), subagents=[child])
    )
    outcome = await client.run("parent", "Go")
    await until(client, outcome.task_id, "Waiting")
    waits, approval, question = await told(client, outcome.task_id)
    assert waits.startswith("CHILDREN: It waits for 1 of its children")
    assert "Allow pay?" in approval and f"noeta approve {outcome.pending[0].task_id} call_2" in approval
    assert question.startswith("QUESTION") and "Which one?" in question


async def test_it_says_who_holds_a_task_and_what_it_is_doing(client, host):
    def down(request):
        raise ModelError("overloaded", "transient", retry_after=600)

    gate, model = Gate(), Stalling()
    agents = (
        Agent("tool", ScriptedModel([call("hold")]), tools=[gate.tool]),
        Agent("model", model),
        Agent("retry", ScriptedModel(down)),
    )
    runner = await host(*agents, concurrency=2)
    retrying = await client.create("retry", "Go")
    await until(client, retrying, "Waiting")
    ids = [await client.create("tool", "Go"), await client.create("model", "Go"), retrying]
    await gate.entered.wait()
    await model.entered.wait()
    [[tool], [waiting], [retry], [queued]] = [
        await told(client, id) for id in (*ids, await client.create("tool", "Go"))
    ]
    assert runner.describe().runner.id in tool and "running hold" in tool
    assert "for the model stalling" in waiting
    assert re.search(r"tries again in 1\d min, at \d\d:", retry) and "overloaded" in retry
    assert queued.startswith("QUEUED")


@pytest.mark.parametrize("store_settings", [{"clock": Clock()}])
async def test_it_says_when_a_runner_is_lost_and_none_can_take_over(client, host, store_settings):
    gate = Gate()
    agent = Agent("a", ScriptedModel([call("hold"), "Hm."]), tools=[gate.tool])
    # With room for more it would have a poll waiting, which could outlive it and win the task back.
    runner = await host(agent, concurrency=1)
    assert "--queue 'far away'" in (await told(client, await client.create("a", "Go", queue="far away")))[0]
    task_id = await client.create("a", "Go")
    await gate.entered.wait()
    await crash(runner)
    store_settings["clock"].now += 60
    lost, nobody = await told(client, task_id)
    assert lost.startswith("RUNNER_LOST") and "No live runner hosts the agent 'a'" in nobody
    await host(agent)
    await client.wait(task_id)
    idle, unknown = await told(client, task_id)
    assert f"noeta send {task_id}" in idle and unknown.startswith("UNKNOWN_OUTCOME: The call to 'hold'")
    assert [(task.id, task.unknown_outcomes) for task in await client.tasks(unknown_outcomes=True)] == [
        (task_id, 1)
    ]


async def test_it_gives_the_reason_that_a_runner_handed_a_task_back(client, host):
    runner = await host(
        Agent("a", ScriptedModel(["Hi."]), plugins=[type("Audit", (Plugin,), {"name": "audit"})()])
    )
    task_id = await client.create("a", "Go")
    await client.wait(task_id)
    await crash(runner)
    await host(Agent("a", ScriptedModel(["Hi."])), concurrency=1)
    await client.send(task_id, "More")
    await client.run("a", "Behind it in the queue")
    assert "the plugin 'audit'" in (await told(client, task_id))[0]


async def test_it_explains_timers_signals_budgets_and_endings(client, host):
    @workflow
    async def flow(ctx, text):
        await (ctx.sleep(7200) if text == "sleep" else ctx.signal("go ahead"))

    gate = Gate()
    gate.open()
    await host(flow, Agent("a", ScriptedModel([call("hold")]), tools=[gate.tool]))
    sleeping, listening = await client.create("flow", "sleep"), await client.create("flow", "listen")
    await parked(client, sleeping, pb.WAIT_ON_TIMER)
    await parked(client, listening)
    assert (await told(client, sleeping))[0].startswith(
        "TIMER: It waits for a timer. It wakes by itself in 120 min"
    )
    assert f"noeta signal {listening} 'go ahead'" in (await told(client, listening))[0]
    spent = await client.run("a", "Go", config={"budget": {"tokens": 1}})
    assert f"noeta budget {spent.task_id}" in (await told(client, spent.task_id))[0]
    assert "script ran out" in (await told(client, (await client.run("a", "Go")).task_id))[0]
