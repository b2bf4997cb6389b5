"""An edit voids an entry that a fork or a retry took over from its source."""

import pytest

from noeta_server import workflow
from tests.support.agents import crash
from tests.support.workflows import Echo, parked, tasks


def invalidations(entries):
    return [entry for entry in entries if entry["type"] == "StreamInvalidated"]


def described(entries, stream, seq):
    [entry] = [each for each in entries if (each["stream"], each["seq"]) == (stream, seq)]
    return entry["type"], entry["payload"].get("name")


async def test_a_retry_points_into_the_attempt_that_recorded_the_entry(client, host):
    # Each attempt ends on a failed wave, which the next one drops without an invalidation.
    attempts = iter([["kept", "a"], ["kept", "a", "b"], ["kept", "a", "c"], ["kept", "d"]])
    echo = Echo()

    @workflow
    async def inner(ctx):
        names = next(attempts)
        for name in names:
            await ctx.step(name, str, read_only=True)
        await ctx.wave("last", tasks(ctx, "fine" if "d" in names else "fail"))

    @workflow
    async def outer(ctx):
        await ctx.wave("inner", [ctx.task(inner, "Go")], retries=3)

    await host(outer, inner, echo.agent)
    outcome = await client.run("outer", "Go")
    assert outcome.status == "done"
    entries = await client.catalog(outcome.task_id)
    void = [described(entries, each["stream"], each["payload"]["fromSeq"]) for each in invalidations(entries)]
    assert void[:2] == [("StepStarted", "b"), ("StepStarted", "a")]


@pytest.mark.parametrize("deleted", [False, True])
async def test_a_fork_names_the_entry_in_the_run_that_recorded_it(client, host, deleted):
    def flow(second):
        async def flow(ctx):
            await ctx.random()
            await ctx.step(second, str, read_only=True)
            await ctx.signal("first")
            await ctx.step("own", int)
            await ctx.signal("never")

        return workflow(flow, version=second)

    runner = await host(flow("old"))
    source = await client.create("flow", "Go")
    await parked(client, source)
    await parked(client, middle := await client.fork(source))
    seq = await parked(client, fork := await client.fork(middle))
    await client.signal(fork, "first")
    seq = await parked(client, fork, after=seq)
    before = await client.catalog(source)
    if deleted:
        await client.cancel(source)
        await client.wait(source)
        await client.delete(source)
    await crash(runner)
    await host(flow("new"))
    await client.signal(fork, "wake")
    await parked(client, fork, after=seq)

    entries = await client.catalog(fork)
    [payload] = [each["payload"] for each in invalidations(entries)]
    assert described(entries, "run", payload["fromSeq"])[0] == "SignalTaken"
    assert payload["sourceId"] == source
    assert described(before, "run", payload["sourceSeq"]) == ("StepStarted", "old")
