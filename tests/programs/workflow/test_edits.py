import itertools

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, workflow
from noeta_server.models import call
from tests.support.agents import Gate, Recording, crash, spoken, until_handed_back
from tests.support.workflows import Echo, parked, records, tasks


def flow_of(text, version):
    @workflow(version=version)
    async def flow(ctx):
        results = await ctx.wave("scan", tasks(ctx, text))
        return " ".join(result.answer for result in results)

    return flow


async def test_editing_one_input_of_twenty_runs_exactly_one_new_task(client, host):
    echo, words = Echo(), [f"{'hold' if number % 2 else 'quick'}{number}" for number in range(20)]
    await host(echo.agent)
    runner = await host(flow_of(" ".join(words), "1"))
    task_id = await client.create("flow", "Go")
    for word in words:
        await echo.entered[word].wait()
    await crash(runner)
    edited = ["changed" if word == "hold7" else word for word in words]
    await host(flow_of(" ".join(edited), "2"))
    await client.signal(task_id, "wake")
    [dropped] = [task for task in await client.tasks(parent_id=task_id) if task.title == "hold7"]
    assert (await client.wait(dropped.id)).status == "cancelled"
    echo.release.set()
    assert (await client.wait(task_id)).answer == " ".join(edited).upper()
    assert echo.calls == dict.fromkeys([*words, "changed"], 1)
    log = await client.events(task_id)
    [invalidated] = records(log, "stream_invalidated")
    assert records([log[invalidated.from_seq - 1]], "wave_planned")


async def test_calls_after_an_inserted_one_are_reused_and_a_dropped_task_goes_on(client, host):
    echo, steps, draws = Echo(), [], []

    def flow(edited):
        async def flow(ctx):
            if edited:
                await ctx.signal("new")
            draws.append(await ctx.random())
            await ctx.step("log", steps.append, "same")
            await ctx.step("log", steps.append, f"edited={edited}")
            return " ".join(result.answer for result in await ctx.wave("scan", tasks(ctx, "a a hold")))

        return workflow(flow, version=str(edited))

    await host(echo.agent)
    runner = await host(flow(False))
    task_id = await client.create("flow", "Go")
    await echo.entered["hold"].wait()
    children = {task.id: task.title for task in await client.tasks(parent_id=task_id)}
    for id in [id for id, title in children.items() if title == "a"]:
        await client.wait(id)
    await crash(runner)
    await host(flow(True))
    await client.signal(task_id, "wake")
    assert sorted([(await client.wait(id)).status for id in children]) == ["cancelled", "done", "done"]
    echo.release.set()
    await client.signal(task_id, "new")
    assert (await client.wait(task_id)).answer == "A A HOLD"
    assert steps == ["same", "edited=False", "edited=True"] and len(set(draws)) == 1 and echo.calls["a"] == 2


async def test_a_void_approval_is_withdrawn(client, host):
    def flow(prompt):
        async def flow(ctx):
            await ctx.approval(prompt)

        return workflow(flow, version=prompt)

    runner = await host(flow("Old?"))
    task_id = (await client.run("flow", "Go")).task_id
    await crash(runner)
    await host(flow("New?"))
    await client.signal(task_id, "wake")
    assert [request.prompt for request in (await client.wait(task_id)).pending] == ["New?"]


async def test_a_runner_on_code_that_the_run_has_left_hands_it_back(client, host):
    def flow(version):
        async def flow(ctx):
            await ctx.step(f"step {version}", str)
            return await ctx.signal("go")

        return workflow(flow, version=version)

    runner = await host(flow("1"))
    task_id = await client.create("flow", "Go")
    seq = await parked(client, task_id)
    await crash(runner)
    runner = await host(flow("2"))
    await client.signal(task_id, "wake")
    seq = await parked(client, task_id, after=seq)
    await crash(runner)
    await host(flow("1"))
    await client.signal(task_id, "go", "gone")
    await until_handed_back(client, task_id)
    await parked(client, await client.create("flow", "Behind it in the queue"))
    assert (await client.get(task_id)).last_seq == seq
    await host(flow("2"))
    assert (await client.wait(task_id)).answer == "gone"


async def test_a_workflow_that_diverges_on_every_replay_fails_and_names_the_step(client, host):
    counter = itertools.count()

    @workflow
    async def flow(ctx):
        await ctx.step("stamp", str, next(counter))
        await ctx.signal("never")

    runner = await host(flow)
    task_id, seq = await client.create("flow", "Go"), 0
    for _ in range(4):
        seq = await parked(client, task_id, after=seq)
        await crash(runner)
        runner = await host(flow)
        await client.signal(task_id, "wake")
    outcome = await client.wait(task_id)
    assert outcome.error.startswith("nondeterministic") and "step 'stamp'" in outcome.error


@pytest.mark.parametrize("on_edit", ["keep", "rerun"])
async def test_rerun_voids_steps_back_to_the_last_effect_and_keeps_messages(client, host, on_edit):
    pay, look, send = Gate("pay"), Gate("look", read_only=True), Gate("send", approval=True)
    for gate in (pay, look, send):
        gate.open()
    script, tools = (
        [call("pay"), "Paid.", call("look"), call("send"), "Sent."],
        [pay.tool, look.tool, send.tool],
    )
    runner = await host(Agent("a", Recording(script), prompt="old", tools=tools, on_edit=on_edit))
    task_id = await client.create("a", "Pay")
    await client.wait(task_id)
    await client.send(task_id, "Now send")
    [request] = (await client.wait(task_id)).pending
    await crash(runner)
    await host(Agent("a", model := Recording(script), prompt="new", tools=tools, on_edit=on_edit))
    await client.answer(task_id, request.request_id, decision="allow")
    outcome = await client.wait(task_id)
    voided = records(await client.events(task_id), "steps_voided")
    if on_edit == "keep":
        assert (outcome.answer, model.requests[0].system, voided) == ("Sent.", "old", [])
    else:
        assert spoken(model.requests[0].messages) == ["Pay", "pay()", "-> pay finished", "Now send"]
        assert (model.requests[0].system, len(voided), pay.starts, send.starts) == ("new", 1, 1, 0)
    assert (await client.get(task_id)).status == pb.TASK_STATUS_WAITING
