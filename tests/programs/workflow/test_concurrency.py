"""A workflow is ordinary asyncio."""

import asyncio
import json

import pytest

from noeta_client import v1 as pb
from noeta_server import StepFailed, workflow
from noeta_server.sdk.workflow.results import NeedsHuman
from tests.support.agents import Gate
from tests.support.workflows import Echo, parked, records


async def test_a_thousand_steps_run_at_once(client, host):
    everyone = asyncio.Barrier(1000)

    async def meet(number):
        await everyone.wait()
        return number

    @workflow
    async def flow(ctx):
        return sum(await asyncio.gather(*(ctx.step("meet", meet, number) for number in range(1000))))

    await host(flow)
    assert (await client.run("flow", "Go")).answer == "499500"


async def test_every_kind_of_call_can_wait_at_once_across_a_crash(client, deploy):
    @workflow
    async def flow(ctx):
        async with asyncio.TaskGroup() as group:
            calls = [
                ctx.signal("go"),
                ctx.approval("One?"),
                ctx.approval("Two?"),
                ctx.task("echo", "a"),
                ctx.wave("more", [ctx.task("echo", "b")]),
                ctx.step("add", sum, [1, 2]),
                ctx.sleep(0.001),
            ]
            signal, one, two, task, wave, step, _ = map(group.create_task, calls)
        return [
            signal.result(),
            bool(one.result()),
            bool(two.result()),
            task.result().answer,
            wave.result()[0].answer,
            step.result(),
        ]

    await deploy(flow, Echo().agent)
    task_id = await client.create("flow", "Go")
    async for recorded in client.watch(task_id):
        if records([recorded], "step_finished"):
            break
    one, two = (await client.wait(task_id)).pending
    await client.answer(task_id, two.request_id, "deny")
    await deploy(flow, Echo().agent)
    await client.signal(task_id, "go", 7)
    await client.answer(task_id, one.request_id, "allow")
    assert json.loads((await client.wait(task_id)).answer) == [7, True, False, "A", "B", 3]


async def test_results_come_in_the_same_order_on_every_replay(client, deploy):
    gates, orders = {name: Gate(name) for name in "abc"}, []

    @workflow
    async def flow(ctx):
        racing = [ctx.step(name, gate.tool) for name, gate in gates.items()]
        orders.append([await each for each in asyncio.as_completed(racing)])
        await ctx.signal("go")

    await deploy(flow)
    task_id = await client.create("flow", "Go")
    for name in "cab":
        await gates[name].entered.wait()
        gates[name].open()
        await gates[name].left.wait()
    await parked(client, task_id)
    await deploy(flow)
    await client.signal(task_id, "go")
    await client.wait(task_id)
    assert orders == [["c finished", "a finished", "b finished"]] * 2


async def test_the_losers_of_a_race_are_stopped(client, host):
    slow, echo = Gate("slow"), Echo()

    @workflow
    async def flow(ctx):
        calls = [
            ctx.signal("go"),
            ctx.signal("spare"),
            ctx.step("slow", slow.tool),
            ctx.task("echo", "hold"),
            ctx.approval("May I?"),
        ]
        done, pending = await asyncio.wait(
            map(asyncio.create_task, calls), return_when=asyncio.FIRST_COMPLETED
        )
        for loser in pending:
            loser.cancel()
        return [done.pop().result(), await ctx.signal("last"), await ctx.signal("spare")]

    await host(flow, echo.agent)
    task_id = await client.create("flow", "Go")
    await asyncio.gather(slow.entered.wait(), echo.entered["hold"].wait())
    assert len((await client.wait(task_id)).pending) == 1
    await client.signal(task_id, "go", "first")
    [child] = await client.tasks(parent_id=task_id)
    assert (await client.wait(child.id)).status == "cancelled"
    await slow.left.wait()
    await client.signal(task_id, "spare", "kept")
    await parked(client, task_id)
    assert await client.pending() == []
    await client.signal(task_id, "last", "second")
    assert (await client.wait(task_id)).answer == '["first","second","kept"]'
    assert [step.unknown for step in records(await client.events(task_id), "step_finished")] == [True]


async def test_asyncios_own_timers_are_durable(client, host):
    @workflow
    async def flow(ctx):
        await asyncio.sleep(0.001)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.signal("never"), 0.001)
        async with asyncio.timeout(3600):
            return await ctx.signal("go")

    await host(flow)
    task_id = await client.create("flow", "Go")
    async for recorded in client.watch(task_id):
        if '"go"' in recorded.event.waiting.detail_json:
            break
    task = await client.get(task_id)
    assert (task.status, task.runner_id) == (pb.TASK_STATUS_WAITING, "") and task.wake_at > recorded.at + 3500
    await client.signal(task_id, "go", "in time")
    assert (await client.wait(task_id)).answer == "in time"


async def test_a_semaphore_bounds_the_steps(client, host):
    running, most = set(), []

    async def work(number):
        running.add(number)
        most.append(len(running))
        await asyncio.sleep(0)
        running.remove(number)

    @workflow
    async def flow(ctx):
        places = asyncio.Semaphore(3)

        async def bounded(number):
            async with places:
                await ctx.step("work", work, number)

        await asyncio.gather(*map(bounded, range(20)))

    await host(flow)
    assert (await client.run("flow", "Go")).status == "done" and (len(most), max(most)) == (20, 3)


async def test_a_run_that_fails_records_the_unsafe_steps_still_running(client, host):
    slow = Gate("slow")

    async def broken():
        await slow.entered.wait()
        raise ValueError("no stock")

    @workflow
    async def flow(ctx):
        await asyncio.gather(ctx.step("slow", slow.tool), ctx.step("broken", broken))

    await host(flow)
    task_id = await client.create("flow", "Go")
    async for recorded in client.watch(task_id):
        if records([recorded], "step_finished"):
            slow.open()
    assert (await client.wait(task_id)).error == "step_failed: step 'broken': ValueError: no stock"
    assert records(await client.events(task_id), "step_finished")[1].result_json == '"slow finished"'


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("waits_in", ["step", "signal"])
async def test_a_cancel_lets_the_run_clean_up_unless_it_is_forced(client, deploy, force, waits_in):
    gate, released = Gate(), []

    @workflow
    async def flow(ctx):
        await ctx.step("reserve", str)
        try:
            await (ctx.step("hold", gate.tool) if waits_in == "step" else ctx.signal("never"))
        finally:
            await ctx.step("release", released.append, 1)
            await ctx.sleep(0.001)

    await deploy(flow)
    task_id = await client.create("flow", "Go")
    if waits_in == "step":
        await gate.entered.wait()
    else:
        await parked(client, task_id)
        await deploy(flow)
    await client.cancel(task_id, force=force)
    assert ((await client.wait(task_id)).status, released) == ("cancelled", [] if force else [1])


async def test_a_fork_does_not_go_on_past_a_clean_up(client, host):
    @workflow
    async def flow(ctx):
        try:
            await ctx.signal("go")
        except asyncio.CancelledError:
            await ctx.step("release", str)
            raise
        raise StepFailed("It shipped with no reservation", unknown=False)

    await host(flow)
    task_id = await client.create("flow", "Go")
    await parked(client, task_id)
    await client.cancel(task_id)
    await client.wait(task_id)
    assert "has cleaned up" in (await client.wait(await client.fork(task_id))).error


async def test_as_completed_starts_its_calls_in_the_order_given(client, host):
    started = []

    @workflow
    async def flow(ctx):
        async def start(number):
            started.append(number)

        for each in asyncio.as_completed([start(number) for number in range(100)]):
            await each
        unordered = start(100)
        with pytest.raises(RuntimeError, match="needs a list"):
            next(iter(asyncio.as_completed({unordered})))
        unordered.close()

    await host(flow)
    assert (await client.run("flow", "Go")).status == "done" and started == list(range(100))


async def test_a_call_that_loses_to_an_immediate_result_is_not_recorded(client, host):
    @workflow
    async def flow(ctx):
        first, second = asyncio.create_task(ctx.now()), asyncio.create_task(ctx.sleep(3600))
        await first
        second.cancel()
        raise ValueError("its own fault")

    await host(flow)
    outcome = await client.run("flow", "Go")
    assert outcome.status == "failed" and records(await client.events(outcome.task_id), "sleep_started") == []


async def test_a_failed_run_can_wait_in_another_tasks_clean_up(client, host):
    @workflow
    async def flow(ctx):
        tasks = []

        async def linger():
            try:
                await ctx.signal("never")
            finally:
                await ctx.signal("tidy")
                tasks.append(asyncio.create_task(ctx.signal("left behind")))

        tasks.append(asyncio.create_task(linger()))
        await ctx.now()
        raise ValueError("its own fault")

    await host(flow)
    task_id = await client.create("flow", "Go")
    seq = await parked(client, task_id)
    await client.signal(task_id, "unrelated")
    await parked(client, task_id, after=seq)
    await client.signal(task_id, "tidy")
    assert "its own fault" in (await client.wait(task_id)).error


async def test_an_unattended_approval_is_refused_at_the_same_point_on_every_replay(client, deploy):
    orders = []

    @workflow
    async def flow(ctx):
        orders.append(order := [])

        async def ask():
            with pytest.raises(NeedsHuman):
                await ctx.approval("May I?")
            order.append("refused")

        async def work():
            order.append(await ctx.step("work", str, "worked"))

        await asyncio.gather(ask(), work())
        await ctx.signal("go")
        await ctx.approval("And now?")

    await deploy(flow)
    task_id = await client.create("flow", "Go", config={"unattended": True})
    await parked(client, task_id)
    await deploy(flow)
    await client.signal(task_id, "go")
    assert (await client.wait(task_id)).error.startswith("needs_human")
    assert orders == [["refused", "worked"]] * 2
