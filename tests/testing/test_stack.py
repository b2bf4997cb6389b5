"""`stack` hosts an app inside a test."""

import asyncio
import time
import uuid
from datetime import timedelta

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, Retry, ToolContext, tool, workflow
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.testing import Nondeterministic, stack

HOUR, DAY = 3600, 24 * 3600
PROVIDER = "anthropic:claude-sonnet-5-6"


def echo(value):
    return value


@workflow
async def nap(ctx):
    before = await ctx.now()
    await ctx.sleep(7 * DAY)
    return str(round((await ctx.now() - before) / DAY))


@workflow
async def gated(ctx):
    if not (await ctx.approval("Go?", timeout=HOUR)).allowed:
        return "denied"
    try:
        return await ctx.signal("go", timeout=HOUR)
    except TimeoutError:
        return "no signal"


def test_a_plain_test_skips_time_and_uses_none_of_the_developer_s_settings(home, monkeypatch):
    theirs = {"STORE": "nonsense", "TOKEN": "theirs", "TLS": "1", "DB": "nonsense", "SECRETS_KEY": "short"}
    for name, value in theirs.items():
        monkeypatch.setenv(f"NOETA_{name}", value)
    with stack(nap) as client:
        assert client.run("nap", "Go").answer == "7"
        before = client.now()
        client.advance(timedelta(days=2))
        assert round((client.now() - before) / DAY) == 2
        assert client.token != "theirs"
    assert list(home.iterdir()) == []


async def test_time_stands_for_an_approval_and_a_signal_until_the_test_waits():
    async with stack(gated, nap) as client:
        napping = await client.create("nap", "Go")
        first, second, third = [await client.run("gated", "Go") for _ in range(3)]
        for outcome in (first, second):
            await client.answer(outcome.task_id, outcome.pending[0].request_id, "allow")
        await client.advance(HOUR / 2)
        await client.signal(first.task_id, "go", "in time")
        assert (await client.wait(first.task_id)).answer == "in time"
        assert (await client.wait(third.task_id)).pending
        assert (await client.wait(second.task_id)).answer == "no signal"
        assert (await client.wait(third.task_id)).answer == "denied"
        assert (await client.get(napping)).status == pb.TASK_STATUS_WAITING


async def test_time_stands_while_a_step_runs():
    @workflow
    async def race(ctx):
        work = asyncio.ensure_future(ctx.step("work", asyncio.sleep, 0.1))
        done, _ = await asyncio.wait([work], timeout=HOUR)
        return "worked" if done else "timed out"

    async with stack(race) as client:
        assert (await client.run("race", "Go")).answer == "worked"


async def test_advance_runs_each_timer_at_its_own_time():
    ticks = []

    @workflow
    async def daily(ctx):
        while True:
            await ctx.sleep(DAY)
            await ctx.step("tick", ticks.append, await ctx.now())

    async with stack(daily) as client:
        start = client.now()
        await client.create("daily", "Go")
        await client.advance(3.5 * DAY)
        assert [round((each - start) / DAY, 1) for each in ticks] == [1, 2, 3]
        with pytest.raises(ValueError, match="cannot advance"):
            await client.advance(-1)


async def test_short_and_long_backoffs_are_skipped():
    tries = []

    def reply(request):
        tries.append(client.now())
        if len(tries) < 6:
            raise ModelError("overloaded", "transient", retry_after=1 if len(tries) < 3 else HOUR)
        return "Up."

    async with stack(Agent("a", PROVIDER, retry=Retry(within=DAY)), model=ScriptedModel(reply)) as client:
        assert (await client.ask(await client.create("a"), "Go")).answer == "Up."
    assert tries[-1] - tries[0] >= 3 * HOUR


@pytest.mark.parametrize(
    ("source", "waits", "read_only"),
    [(time.time, True, False), (lambda: str(uuid.uuid4()), False, False), (time.time, False, True)],
)
async def test_a_step_whose_arguments_vary_fails_the_test(source, waits, read_only):
    @workflow
    async def unsteady(ctx):
        await ctx.step("charge", echo, source(), read_only=read_only)
        if waits:
            await ctx.sleep(1)

    async with stack(unsteady) as client:
        with pytest.raises(
            Nondeterministic, match=r"unsteady differs.*'charge' now has another value for `value`"
        ):
            await client.run("unsteady", "Go")


@pytest.mark.parametrize("asserts", [False, True])
async def test_a_replay_that_differs_is_reported_even_if_the_test_only_follows_it(asserts):
    @workflow
    async def unsteady(ctx):
        await ctx.step("charge", echo, time.time())

    with pytest.raises(Nondeterministic):
        async with stack(unsteady) as client:
            seen = [each async for each in client.follow(await client.create("unsteady", "Go"))]
            assert not asserts or seen[-1].status == "done"


async def test_context_and_secrets_outlast_a_skipped_wait():
    @workflow
    async def late(ctx):
        await ctx.sleep(DAY)
        return await ctx.step("use", lambda: f"{ctx.context['user']} {len(ctx.secrets['key'])}")

    async with stack(late) as client:
        outcome = await client.run("late", "Go", context={"user": "ann"}, secrets={"key": "sk-123456789"})
        assert outcome.answer == "ann 12"


async def test_models_and_deps_are_replaced_everywhere_and_the_app_is_unchanged():
    def pool():
        raise AssertionError("the real deps were opened")

    @tool
    def look(ctx: ToolContext) -> str:
        return ctx.deps

    def billing_reply(request):
        last = request.messages[-1].content[0].tool_result.content[0].text
        return last if last == "fake" else call("look")

    billing = Agent("billing", PROVIDER, tools=[look], deps=pool)
    helper = Agent("helper", PROVIDER)
    desk = Agent("desk", PROVIDER, handoffs=[billing], subagents=[helper])
    models = {
        "desk": ScriptedModel([call("hand_off", agent="billing")]),
        "billing": ScriptedModel(billing_reply),
    }
    async with stack(desk, model=models, deps="fake") as client:
        assert (await client.run("desk", "Go", config={"model": "openai:gpt-5"})).answer == "fake"
        assert "stack(model=...)" in (await client.run("helper", "Go")).error
        assert (
            "stack(model=...)" in (await client.run("helper", "Go", config={"model": "openai:gpt-5"})).error
        )
    async with stack(desk, model=ScriptedModel(["Hi."]), deps="fake") as client:
        assert [(await client.run(name, "Go")).answer for name in ("billing", "helper")] == ["Hi.", "Hi."]
    assert (desk.model, billing.model, billing.deps) == (PROVIDER, PROVIDER, pool)


@pytest.mark.parametrize(
    ("hosted", "model", "words"),
    [
        ([], None, "at least one"),
        ([echo], None, "agents and workflows"),
        ([nap], ["Hi."], "takes a Model"),
        ([nap], {"desk": ScriptedModel([])}, "names 'desk'"),
    ],
)
def test_bad_arguments_are_refused_at_once(hosted, model, words):
    with pytest.raises((TypeError, ValueError), match=words):
        stack(*hosted, model=model)
