import json

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, Runner, RunnerSettings, WaveFailed, workflow
from noeta_server.models import ModelError, ScriptedModel, call
from tests.support.agents import Gate
from tests.support.workflows import Echo, parked, records, tasks


def waving(**options):
    @workflow
    async def flow(ctx, text):
        results = await ctx.wave("scan", tasks(ctx, text), **options)
        return " ".join(result.answer or result.status for result in results)

    return flow


@pytest.mark.parametrize(
    ("options", "text", "answer", "error"),
    [
        ({}, "a b c", "A B C", ""),
        ({}, "hold fail", "", "fail is broken"),
        ({"on_failure": "collect"}, "a fail c", "A failed C", ""),
        ({"quorum": 1}, "hold1 b hold2", "cancelled B cancelled", ""),
        ({"quorum": 0.5}, "hold1 b hold2 d", "cancelled B cancelled D", ""),
        ({"quorum": 2}, "fail1 hold fail2", "", "it needs 2"),
        ({"quorum": 1, "concurrency": 1}, "fail b c", "failed B cancelled", ""),
        ({"deadline": 0.01}, "hold", "", "deadline"),
        ({"deadline": 0.01, "on_failure": "collect"}, "hold", "cancelled", ""),
        ({"quorum": 9}, "a", "", "quorum must be"),
    ],
)
async def test_a_wave_settles_by_its_policy_and_leaves_nothing_running(
    client, host, options, text, answer, error
):
    await host(waving(**options), Echo().agent)
    outcome = await client.run("flow", text)
    assert (outcome.status, outcome.answer) == ("failed" if error else "done", answer)
    assert error in (outcome.error or "")
    for child in await client.tasks(parent_id=outcome.task_id):
        assert (await client.wait(child.id)).status != "waiting"


async def test_the_losers_are_cancelled_while_the_run_goes_on(client, host):
    @workflow
    async def flow(ctx, text):
        results = await ctx.wave("race", tasks(ctx, text), quorum=1)
        await ctx.approval(results[0].task_id)

    await host(flow, Echo().agent)
    outcome = await client.run("flow", "hold b")
    assert (await client.wait(outcome.pending[0].prompt)).status == "cancelled"
    [settled] = records(await client.events(outcome.task_id), "wave_settled")
    assert (settled.coverage.planned, settled.coverage.done, settled.coverage.cancelled) == (2, 1, 1)


async def test_a_wave_that_falls_short_counts_the_tasks_that_have_ended(client, host, server, home):
    settings = RunnerSettings(address=server.address, token=server.token, home=home)
    echo, flow = Echo(), waving()
    await host(echo.agent)
    async with Runner([flow], settings):
        run_id = await client.create("flow", "hold1 hold2 hold3")
        await parked(client, run_id, pb.WAIT_ON_CHILDREN)
    # All three end while the run has no runner, and the one that it cannot do without ends first.
    lost, *rest = await client.tasks(parent_id=run_id)
    await client.cancel(lost.id)
    await client.wait(lost.id)
    echo.release.set()
    assert [(await client.wait(each.id)).status for each in rest] == ["done", "done"]
    await host(flow)
    assert (await client.wait(run_id)).reason == "wave_failed"
    [settled] = records(await client.events(run_id), "wave_settled")
    assert settled.coverage == pb.Coverage(planned=3, done=2, cancelled=1)


async def test_no_more_than_the_cap_run_at_once_and_results_keep_plan_order(client, host):
    await host(waving(concurrency=3), Echo().agent)
    words = [f"w{number}" for number in range(20)]
    outcome = await client.run("flow", " ".join(words))
    assert outcome.answer == " ".join(words).upper()
    live = most = 0
    for recorded in await client.events(outcome.task_id):
        record = recorded.event.extension_recorded.workflow
        live += len(record.wave_dispatched.attempts) - record.HasField("wave_task_settled")
        most = max(most, live)
    assert most == 3


async def test_a_large_plan_is_recorded_in_chunks(client, host):
    @workflow
    async def flow(ctx):
        results = await ctx.wave("big", [ctx.task("short", f"{n}" * 1_000_000) for n in range(5)])
        return len(results) + len(await ctx.wave("none", []))

    await host(flow, Agent("short", ScriptedModel(["Ok."])))
    outcome = await client.run("flow", "Go")
    assert outcome.answer == "5" and len(records(await client.events(outcome.task_id), "wave_planned")) == 6


@pytest.mark.parametrize("nested", [False, True])
async def test_a_retry_goes_on_from_the_failed_attempt_so_no_effect_repeats(client, host, nested):
    gate, faults = Gate(), [ModelError("down")] * 2
    gate.open()

    def script(request):
        if request.replies and faults:
            raise faults.pop()
        return "Paid." if request.replies else call("hold")

    @workflow
    async def inner(ctx, text):
        return (await ctx.wave("pay", [ctx.task("payer", text)]))[0].answer

    @workflow
    async def flow(ctx, text):
        [result] = await ctx.wave("pay", [ctx.task(inner if nested else "payer", text)], retries=2)
        return f"{result.answer} {result.attempts}"

    await host(flow, inner, Agent("payer", ScriptedModel(script), tools=[gate.tool]))
    outcome = await client.run("flow", "Pay")
    assert (outcome.answer, gate.starts) == ("Paid. 3", 1)
    settled = records(await client.events(outcome.task_id), "wave_task_settled")
    assert [(each.attempt.attempt, each.will_retry) for each in settled] == [(1, True), (2, True), (3, False)]


async def test_retries_run_out_and_the_failure_can_be_caught(client, host):
    @workflow
    async def flow(ctx, text):
        try:
            await ctx.wave("scan", tasks(ctx, text), retries=1)
        except WaveFailed as failure:
            return {"attempts": failure.results[0].attempts, "next": (await ctx.task("echo", "b")).answer}

    await host(flow, Echo().agent)
    outcome = await client.run("flow", "fail")
    assert json.loads(outcome.answer) == {"attempts": 2, "next": "B"}
    attempts = await client.tasks(parent_id=outcome.task_id, text="fail")
    assert [each.title for each in attempts] == ["fail", "fail"]


async def test_an_unknown_agent_or_too_many_tasks_fail_the_run_and_say_so(client, host):
    @workflow
    async def huge(ctx, text):
        await ctx.wave("all", [ctx.task("echo", text)] * 100_001)

    await host(waving(on_failure="collect"), huge)
    assert "No runner has registered the agent 'echo'" in (await client.run("flow", "a")).error
    assert "100,000" in (await client.run("huge", "a")).error


async def test_a_workflow_can_be_a_sub_agent_and_a_cancel_reaches_its_tasks(client, host):
    echo = Echo()
    script = ScriptedModel(
        [call("delegate", agent="flow", task="a"), call("delegate", agent="flow", task="hold")]
    )
    await host(Agent("boss", script, subagents=[waving()]), echo.agent)
    task_id = await client.create("boss", "Go")
    await echo.entered["hold"].wait()
    await client.cancel(task_id)
    outcomes = [await client.wait(task.id) for task in await client.tasks(root_id=task_id)]
    assert sorted(each.status for each in outcomes) == ["cancelled"] * 3 + ["done"] * 2
