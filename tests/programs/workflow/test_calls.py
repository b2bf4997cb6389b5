import asyncio
import json
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest

from noeta_client import v1 as pb
from noeta_server import StepFailed, workflow
from noeta_server.kernel.task import snapshot
from tests.support.agents import crash
from tests.support.workflows import Echo, parked, records, tasks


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


async def in_a_thread(ctx):
    await asyncio.to_thread(print)


async def on_the_network(ctx):
    await asyncio.open_connection("127.0.0.1", 9)


async def stuck(ctx):
    await asyncio.Event().wait()


async def spinning(ctx):
    while True:
        await asyncio.sleep(0)


async def nested(ctx):
    await ctx.step("outer", ctx.sleep, 1)


async def called_too_soon(ctx):
    await ctx.step("pay", len("5"))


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
        (in_a_thread, "do that in ctx.step"),
        (on_the_network, "do that in ctx.step"),
        (stuck, "use ctx.signal or ctx.step"),
        (spinning, "wait with ctx.sleep"),
        (nested, "step 'outer': NotDurable: ctx can be used only by the workflow's own code"),
        (called_too_soon, "step 'pay' needs the function itself"),
        (timing_out, "workflow_error: TimeoutError"),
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


async def test_a_notice_is_written_once_however_often_the_run_is_replayed(client, deploy):
    @workflow
    async def flow(ctx):
        for number in range(2):
            ctx.notify(f"Round {number}", data={"round": number})
            await ctx.signal("go")

    await deploy(flow)
    task_id = await client.create("flow", "Go")
    seq = await parked(client, task_id)
    for last in (False, True):
        await deploy(flow)
        await client.signal(task_id, "go")
        if not last:
            await parked(client, task_id, after=seq)
    assert (await client.wait(task_id)).status == "done"
    notices = [each.event.extension_recorded.core.notice.text for each in await client.events(task_id)]
    assert list(filter(None, notices)) == ["Round 0", "Round 1"]


@pytest.mark.parametrize("on_failure", ["fail", "collect"])
async def test_an_awaited_task_that_fails_raises_unless_it_is_collected(client, host, on_failure):
    @workflow
    async def flow(ctx):
        return f"published: {(await ctx.task('echo', 'fail', on_failure=on_failure)).status}"

    await host(flow, Echo().agent)
    outcome = await client.run("flow", "Go")
    if on_failure == "collect":
        assert outcome.answer == "published: failed"
    else:
        assert (outcome.reason, outcome.answer) == ("task_failed", "") and "fail is broken" in outcome.error


@dataclass
class Order:
    cents: int
    ref: UUID = field(default_factory=uuid4)

    def __post_init__(self):
        self.cents *= 100


async def test_typed_input_is_decoded_once_and_can_be_passed_on(client, deploy):
    seen = []

    @workflow
    async def flow(ctx, order: Order):
        seen.append(order)
        await ctx.step("charge", str, order)
        await ctx.signal("go")
        return (await ctx.task("typed", order.cents)).answer

    await deploy(flow)
    task_id = await client.create("flow", '{"cents": 5}')
    await parked(client, task_id)
    await deploy(flow, workflow(typed))
    await client.signal(task_id, "go")
    assert (await client.wait(task_id)).answer == "500"
    assert len(seen) == 2 and seen[0] == seen[1]
    assert len(records(await client.events(task_id), "step_started")) == 1


async def test_a_run_that_continues_as_new_keeps_short_logs_and_every_signal(client, host):
    @workflow
    async def tally(ctx, total: int):
        for _ in range(2):
            if (number := await ctx.signal("add")) is None:
                return total
            total += number
        return await ctx.continue_as_new(total)

    await host(tally)
    task_id = await client.create("tally", "0")
    await asyncio.gather(*(client.signal(task_id, "add", number) for number in range(1, 21)))
    await client.signal(task_id, "add", None)
    assert (await client.wait(task_id)).answer == "210"
    lengths = [task.last_seq for task in await client.tasks()]
    assert len(lengths) == 11 and max(lengths) < 20


async def test_a_long_run_is_picked_up_from_its_snapshot(client, deploy, monkeypatch):
    @workflow
    async def flow(ctx):
        total = sum([await ctx.step("count", int, number) for number in range(150)])
        first = await ctx.wave("scan", tasks(ctx, "a b"))
        await ctx.signal("go")
        return f"{total} {first[1].answer}"

    await deploy(flow, Echo().agent)
    task_id = await client.create("flow", "Go")
    await parked(client, task_id)
    loaded, load = [], snapshot.load
    monkeypatch.setattr(snapshot, "load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    await deploy(flow)
    await client.signal(task_id, "go")
    assert (await client.wait(task_id)).answer == "11175 B"
    assert len(loaded) == 1 and loaded[0] is not None
