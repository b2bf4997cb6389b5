"""Retrying a run: what runs again, what never does, and when the retry is refused."""

import asyncio
import functools
import re
from collections import Counter

import pytest

from noeta_client.content import text_of
from noeta_client.errors import AlreadyAnswered, NotRetryable
from noeta_server import Agent, workflow
from noeta_server.models import ModelError, ScriptedModel
from noeta_server.sdk.workflow.results import StepFailed
from tests.support.agents import until
from tests.support.data import problems
from tests.support.stores import RunningClock
from tests.support.workflows import parked


class World:
    """Steps and an agent that fail while their name is in `broken`, and hang while it is in `slow`."""

    def __init__(self):
        self.started, self.keys, self.broken, self.slow = [], {}, set(), set()
        self.hanging = asyncio.Event()
        self.agent = Agent("worker", ScriptedModel(self._reply))

    async def _work(self, name, error):
        self.started.append(name)
        if name in self.slow:
            self.hanging.set()
            await asyncio.Event().wait()
        if name in self.broken:
            raise error(f"{name} is down")
        return name

    async def _reply(self, request):
        return await self._work(text_of(request.messages[0].content), ModelError)

    def step(self, ctx, name, **options):
        async def work(name):
            self.keys.setdefault(name, []).append(ctx.idempotency_key)
            return await self._work(name, OSError)

        return ctx.step(name, work, name, **options)

    def mend(self):
        self.broken, self.slow = set(), set()


@pytest.fixture
def world():
    return World()


@pytest.fixture
def clock():
    return RunningClock()


@pytest.fixture
def store_settings(clock):
    return {"clock": clock}


async def retried(client, task_id):
    return await client.wait(await client.retry(task_id))


async def failed(client, name):
    outcome = await client.run(name, "Go")
    assert outcome.status == "failed", outcome
    return outcome.task_id


async def test_only_the_step_that_ended_the_run_runs_again_and_with_its_key(client, host, world):
    @workflow
    async def flow(ctx, text):
        with pytest.raises(StepFailed):
            await world.step(ctx, "optional")
        return " ".join([await world.step(ctx, name) for name in ("reserve", "charge", "ship")])

    world.broken = {"optional", "charge"}
    await host(flow)
    run = await failed(client, "flow")
    assert "charge is down" in (await retried(client, run)).error
    world.mend()
    assert "charge is down" in (await client.wait(await client.fork(f"{run}.1"))).error
    assert (await retried(client, run)).answer == "reserve charge ship"
    assert world.started == ["optional", "reserve", "charge", "charge", "charge", "ship"]
    assert len(set(world.keys["charge"])) == 1


async def test_the_permission_reaches_nested_runs_but_a_wave_s_own_retries_lack_it(client, host, world):
    @workflow
    async def inner(ctx, text):
        return await world.step(ctx, "first") + await world.step(ctx, "second")

    @workflow
    async def outer(ctx, text):
        tasks = [ctx.task("worker", "fine"), ctx.task(inner, "Go"), ctx.task("worker", "slow")]
        return " ".join(each.answer for each in await ctx.wave("all", tasks, retries=1, concurrency=2))

    world.broken, world.slow = {"second"}, {"slow"}
    await host(outer, inner, world.agent)
    run = await failed(client, "outer")
    assert world.started.count("second") == 1
    world.mend()
    assert (await retried(client, run)).answer == "fine firstsecond slow"
    counts = Counter(world.started)
    assert (counts["fine"], counts["first"], counts["second"]) == (1, 1, 2)
    assert await problems(client) == []


@pytest.mark.parametrize("happened", [True, False])
async def test_an_unknown_outcome_runs_again_only_if_a_person_found_it_had_not_happened(
    client, host, world, happened
):
    @workflow
    async def flow(ctx, text):
        return await world.step(ctx, "pay", timeout=0.05)

    world.slow = {"pay"}
    await host(flow)
    run = await failed(client, "flow")
    await client.resolve(run, "pay", note="Asked the bank")
    with pytest.raises(NotRetryable, match=f"noeta resolve {run} 1 --not-happened"):
        await client.retry(run)
    await client.resolve(run, 1, happened=False)
    assert "outcome is unknown" in (await retried(client, run)).error
    # The first finding says nothing about the second start.
    with pytest.raises(NotRetryable, match=f"noeta resolve {run}.1 1 "):
        await client.retry(run)
    world.mend()
    await client.resolve(run, "pay", happened=happened, result="by hand" if happened else None)
    assert (await retried(client, run)).answer == ("by hand" if happened else "pay")
    assert len(world.started) == (2 if happened else 3)
    assert await client.tasks(unknown_outcomes=True) == []
    with pytest.raises(AlreadyAnswered, match="too late"):
        await client.resolve(f"{run}.1", 1, happened=not happened)


@pytest.mark.long
async def test_steps_that_were_cancelled_with_their_sibling_run_again_if_that_is_safe(client, host, world):
    @workflow
    async def flow(ctx, text):
        async with asyncio.TaskGroup() as group:
            group.create_task(world.step(ctx, "read", read_only=True))
            group.create_task(world.step(ctx, "safe", retry_safe=True))
            group.create_task(world.step(ctx, "unsafe"))
            group.create_task(world.step(ctx, "done"))
            group.create_task(world.step(ctx, "broken"))

    world.broken, world.slow = {"broken"}, {"read", "safe", "unsafe"}
    await host(flow)
    run = await failed(client, "flow")
    world.mend()
    with pytest.raises(NotRetryable, match="the step 'unsafe' may have taken effect"):
        await client.retry(run)
    await client.resolve(run, "unsafe", happened=True)
    assert (await retried(client, run)).status == "done"
    assert Counter(world.started) == {"read": 2, "safe": 2, "unsafe": 1, "done": 1, "broken": 2}


async def test_a_resolution_reaches_a_nested_run_that_an_earlier_retry_could_not_get_past(
    client, host, world
):
    @workflow
    async def inner(ctx, text):
        return await world.step(ctx, "pay", timeout=0.05)

    @workflow
    async def outer(ctx, text):
        return (await ctx.task(inner, "Go")).answer

    world.slow = {"pay"}
    await host(outer, inner)
    run = await failed(client, "outer")
    world.mend()
    assert "outcome is unknown" in (await retried(client, run)).error and world.started == ["pay"]
    [unknown] = [each for each in await client.explain(run) if each.call_id]
    await client.resolve(unknown.task_id, unknown.call_id, happened=False)
    assert (await retried(client, run)).answer == "pay"


@pytest.mark.parametrize("how", ["except", "later", "own error", "nested"])
async def test_compensation_is_not_skipped_and_the_fork_that_is_named_starts_afresh(client, host, world, how):
    @workflow
    async def saga(ctx, text):
        await world.step(ctx, "reserve")
        if how == "later":
            [result] = await asyncio.gather(world.step(ctx, "charge"), return_exceptions=True)
            if isinstance(result, Exception):
                await world.step(ctx, "release")
                raise result
            return
        try:
            if how == "own error" and world.broken:
                raise KeyError("a bug")
            await world.step(ctx, "charge")
        except Exception as error:
            await asyncio.gather(world.step(ctx, "release"))
            raise RuntimeError("gave up") from error

    @workflow
    async def outer(ctx, text):
        await ctx.task(saga, "Go")

    world.broken = {"charge"}
    await host(saga, outer)
    run = await failed(client, "outer" if how == "nested" else "saga")
    world.mend()
    with pytest.raises(NotRetryable) as refusal:
        await client.retry(run)
    source, through = re.search(r"noeta fork (\S+) --through (\d+)", str(refusal.value)).groups()
    assert (await client.wait(await client.fork(source, through=int(through)))).status == "done"
    assert world.started[-3:] == ["release", "reserve", "charge"]
    assert all(len(set(keys)) == len(keys) for keys in world.keys.values())


async def test_compensation_that_raised_is_what_runs_again(client, host, world):
    @workflow
    async def saga(ctx, text):
        try:
            await world.step(ctx, "charge")
        except StepFailed:
            await world.step(ctx, "release")
            raise

    world.broken = {"charge", "release"}
    await host(saga)
    run = await failed(client, "saga")
    world.mend()
    assert "charge is down" in (await retried(client, run)).error
    assert world.started == ["charge", "release", "release"]
    with pytest.raises(NotRetryable, match="it ran the step 'release'"):
        await client.retry(run)


async def test_a_handler_that_changed_nothing_does_not_stand_in_the_way(client, host, world):
    @workflow
    async def flow(ctx, text):
        try:
            await world.step(ctx, "charge")
        except StepFailed:
            ctx.notify("failed")
            await world.step(ctx, "look", read_only=True)
            await ctx.sleep(0)
            raise
        ctx.notify("charged")

    world.broken = {"charge"}
    await host(flow)
    run = await failed(client, "flow")
    assert "charge is down" in (await retried(client, run)).error
    world.mend()
    outcome = await retried(client, run)
    notice = await until(client, outcome.task_id, "core/notice")
    assert (outcome.status, notice.event.extension_recorded.core.notice.text) == ("done", "charged")


async def test_a_step_that_returned_what_cannot_be_kept_does_not_run_again(client, host):
    runs = []

    def pay():
        runs.append(1)
        return functools.reduce(lambda inner, _: [inner], range(200), [])

    @workflow
    async def flow(ctx, text):
        await ctx.step("pay", pay, retry_safe=True)

    await host(flow)
    assert "it ran, but" in (await retried(client, await failed(client, "flow"))).error
    assert len(runs) == 1


@pytest.mark.parametrize("wait", ["signal", "timeout"])
async def test_a_wait_that_timed_out_gets_its_time_again(client, deploy, world, clock, wait):
    @workflow
    async def flow(ctx, text):
        if wait == "signal":
            return await ctx.signal("go", timeout=3600)
        async with asyncio.timeout(3600):
            return await world.step(ctx, "go", read_only=True)

    world.slow = {"go"}
    await deploy(flow)
    run = await client.create("flow", "Go")
    await (parked(client, run) if wait == "signal" else world.hanging.wait())
    clock.ahead = 3601
    # A new runner learns the time at once.
    await deploy(flow)
    await until(client, run, "TaskEnded")
    assert "Timeout" in (await client.wait(run)).error and await problems(client) == []
    world.mend()
    again = await client.retry(run)
    if wait == "signal":
        await parked(client, again)
        await client.signal(run, "go", "go")
    assert (await client.wait(run)).answer == "go"


async def test_an_open_wave_waits_for_a_retried_task_and_a_settled_one_keeps_its_result(client, host, world):
    @workflow
    async def held(ctx, text):
        return await ctx.signal("go")

    @workflow
    async def flow(ctx, text):
        tasks = [ctx.task("worker", "early"), ctx.task("worker", "late"), ctx.task(held, "Go")]
        results = await ctx.wave("all", tasks, on_failure="collect")
        await ctx.signal("end")
        return " ".join(each.status for each in results)

    world.broken = {"early", "late"}
    await host(flow, held, world.agent)
    run = await client.create("flow", "Go")
    await until(client, run, "workflow/wave_dispatched")
    ids = {task.title: task.id for task in await client.tasks(parent_id=run)}
    assert [(await client.wait(ids[name])).status for name in ("early", "late")] == ["failed"] * 2
    world.mend()
    assert (await retried(client, ids["early"])).answer == "early"
    await client.signal(ids["Go"], "go", "")
    await parked(client, run)
    assert (await retried(client, ids["late"])).answer == "late"
    await client.signal(run, "end")
    assert (await client.wait(run)).answer == "done failed done"


async def test_a_task_is_not_retried_apart_from_a_wave_that_has_dealt_with_it(client, host, world):
    @workflow
    async def flow(ctx, text):
        await ctx.wave("all", [ctx.task("worker", "a")], retries=1)

    world.broken = {"a"}
    await host(flow, world.agent)
    run = await failed(client, "flow")
    second, first = await client.tasks(parent_id=run)
    with pytest.raises(NotRetryable, match=f"already tried it again. Instead: noeta show {second.id}"):
        await client.retry(first.id)
    with pytest.raises(NotRetryable, match=f"Instead: noeta retry {run}"):
        await client.retry(second.id)


async def test_a_run_s_retry_takes_the_answer_of_a_task_that_a_person_has_retried(client, host, world):
    @workflow
    async def flow(ctx, text):
        [result], _ = await asyncio.gather(
            ctx.wave("w", [ctx.task("worker", "a")], on_failure="collect"), ctx.signal("go")
        )
        if result.status != "done":
            raise ValueError("it is missing")
        return result.answer

    world.broken = {"a"}
    await host(flow, world.agent)
    run = await client.create("flow", "Go")
    await parked(client, run)
    world.mend()
    [task] = await client.tasks(parent_id=run)
    await retried(client, task.id)
    await client.signal(run, "go")
    assert (await client.wait(run)).status == "failed"
    assert ((await retried(client, run)).answer, world.started) == ("a", ["a", "a"])
