import asyncio
import json

import pytest

from noeta_client import v1 as pb
from noeta_server import StepFailed, workflow
from tests.support.agents import crash
from tests.support.workflows import parked, records


async def test_replay_gives_every_call_its_recorded_result(client, host):
    passes, steps = [], []

    @workflow
    async def flow(ctx, order: dict):
        before = await ctx.now()
        await ctx.sleep(0.01)
        seen = [
            before,
            await ctx.now(),
            await ctx.random(),
            await ctx.step("ship", lambda id: steps.append(id) or (id,), order["id"]),
        ]
        passes.append(seen)
        return [*seen[3], await ctx.signal("go"), await ctx.signal("message")]

    runner = await host(flow)
    task_id = await client.create("flow", '{"id": 9007199254740993}')
    await parked(client, task_id)
    task = await client.get(task_id)
    assert (task.status, task.runner_id) == (pb.TASK_STATUS_WAITING, "")
    await crash(runner)
    await host(flow)
    await client.send(task_id, "hello")
    await client.signal(task_id, "go", {"n": 3})
    assert (await client.wait(task_id)).answer == '[9007199254740993,{"n":3},"hello"]'
    assert passes == [passes[0]] * 2 and passes[0][1] >= passes[0][0] + 0.01 and len(steps) == 1
    assert records(await client.events(task_id), "stream_invalidated") == []


async def test_a_wake_on_the_same_runner_replays_nothing(client, host):
    starts = []

    @workflow
    async def flow(ctx):
        starts.append(ctx.task_id)
        for _ in range(3):
            await ctx.sleep(0.001)

    await host(flow)
    assert starts == [(await client.run("flow", "Go")).task_id]


@pytest.mark.parametrize("decision", ["allow", "deny", None])
async def test_an_approval_says_who_decided(client, host, decision):
    @workflow
    async def flow(ctx):
        approval = await ctx.approval("Ship it?", {"id": 7}, timeout=None if decision else 0.01)
        with pytest.raises(TimeoutError):
            await ctx.signal("never", timeout=0)
        return [bool(approval), approval.by, approval.message]

    await host(flow)
    task_id = await client.create("flow", "Go")
    if decision:
        [request] = (await client.wait(task_id)).pending
        assert (request.prompt, request.input_json) == ("Ship it?", '{"id":7}')
        await client.answer(task_id, request.request_id, decision=decision, data={"message": "ok"})
    answer = [recorded async for recorded in client.watch(task_id)][-1].event.task_ended.answer
    assert json.loads(answer) == (
        [decision == "allow", "admin", "ok"] if decision else [False, "deadline", ""]
    )


@pytest.mark.parametrize("retry_safe", [False, True])
async def test_a_step_cut_short_by_a_crash_runs_again_only_if_it_is_safe(client, host, retry_safe):
    keys, entered = [], asyncio.Event()

    @workflow
    async def flow(ctx):
        async def pay():
            keys.append(ctx.idempotency_key)
            if not entered.is_set():
                entered.set()
                await asyncio.Event().wait()
            return "paid"

        try:
            return await ctx.step("pay", pay, retry_safe=retry_safe)
        except StepFailed as failure:
            return f"unknown={failure.unknown}"

    runner = await host(flow)
    task_id = await client.create("flow", "Go")
    await entered.wait()
    await crash(runner)
    await host(flow)
    assert (await client.wait(task_id)).answer == ("paid" if retry_safe else "unknown=True")
    assert keys == [keys[0]] * (1 + retry_safe)


async def gathering(ctx):
    await asyncio.gather(ctx.sleep(1), ctx.sleep(1))


async def timing_out(ctx):
    async with asyncio.timeout(0):
        await ctx.signal("never")


async def raising(ctx):
    await ctx.step("divide", lambda: 1 / 0)


async def exiting(ctx):
    raise SystemExit


async def typed(ctx, count: int):
    return count


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (gathering, "one at a time"),
        (timing_out, "one at a time"),
        (raising, "step_failed: step 'divide': ZeroDivisionError"),
        (exiting, "SystemExit"),
        (typed, "workflow_error"),
    ],
)
async def test_a_fault_in_a_workflow_fails_its_run_with_the_cause(client, host, function, error):
    await host(workflow(function, name="flow"))
    outcome = await client.run("flow", "Go")
    assert outcome.status == "failed" and error in outcome.error


async def test_a_runs_answer_is_held_to_the_output_schema(client, host):
    await host(workflow(typed))
    outcome = await client.run("typed", "7", config={"output_schema": {"type": "string"}})
    assert outcome.error.startswith("invalid_output")


async def test_an_approval_with_no_time_left_is_denied(client, host):
    @workflow
    async def flow(ctx):
        return (await ctx.approval("Ship it?", timeout=0)).by

    await host(flow)
    assert (await client.run("flow", "Go")).answer == "deadline"


async def test_a_step_with_a_bad_timeout_never_starts(client, host):
    @workflow
    async def flow(ctx):
        await ctx.step("pay", int, timeout=-1)

    await host(flow)
    outcome = await client.run("flow", "Go")
    assert "timeout must be a number of seconds" in outcome.error
    assert records(await client.events(outcome.task_id), "step_started") == []
