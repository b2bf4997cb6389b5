import itertools

from noeta_client import v1 as pb
from noeta_server import workflow
from tests.support.agents import crash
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
            await ctx.step("log", steps.append, f"edited={edited}", read_only=True)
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


async def test_a_workflow_that_diverges_on_every_replay_is_blocked_and_names_the_step(client, host):
    counter = itertools.count()

    @workflow
    async def flow(ctx):
        await ctx.step("stamp", str, next(counter), read_only=True)
        await ctx.signal("never")

    runner = await host(flow)
    task_id, seq = await client.create("flow", "Go"), 0
    for _ in range(4):
        seq = await parked(client, task_id, after=seq)
        await crash(runner)
        runner = await host(flow)
        await client.signal(task_id, "wake")
    outcome = await client.wait(task_id)
    assert (
        outcome.blocked.cause == pb.BLOCK_CAUSE_NONDETERMINISTIC and "step 'stamp'" in outcome.blocked.message
    )
