"""Real runs, seen through the catalog."""

import asyncio
import json
import sys
from collections import defaultdict

import pytest

from noeta_client import TaskNotFound
from noeta_server import Agent, ToolContext, WorkflowContext, tool, workflow
from noeta_server.models import ModelError, ScriptedModel, call
from tests.support.agents import crash
from tests.support.tools import output_of
from tests.support.waiting import Payments, asked

RUN_EVENTS = {
    *("RunCreated", "RunStarted", "SideEffectRecorded", "TimerSet", "TimerFired", "WavePlanned"),
    *("WaveDispatched", "WaveTaskSettled", "WaveSettled", "StreamInvalidated"),
    *("RunCompleted", "RunFailed", "RunCancelled"),
}
TASK_EVENTS = {
    *("TaskStarted", "LlmCallStarted", "LlmCallCompleted", "ToolCallStarted", "ToolCallCompleted"),
    *("ApprovalRequested", "ApprovalResolved", "InputRequested", "UserMessage", "ContextCompacted"),
    *("StreamInvalidated", "TaskCompleted", "TaskFailed"),
}
WRITER = Agent("writer", ScriptedModel(["Written."]))


async def streams_of(client, task_id):
    streams = defaultdict(list)
    for entry in await client.catalog(task_id):
        streams[entry["stream"]].append(entry)
        assert entry["seq"] == len(streams[entry["stream"]]) and entry["payload"]["v"] == 1
    return dict(streams)


def payloads(stream, name):
    return [entry["payload"] for entry in stream if entry["type"] == name]


def pointed_at(stream, name, key, which=-1):
    """The entry whose seq one payload of that type gives."""
    return stream[payloads(stream, name)[which][key] - 1]


async def allow(client, task_id):
    (request,) = await asked(client, task_id)
    await client.answer(request.task_id, request.request_id, "allow")


async def a_run_with_a_retry(client, host):
    keys, faults = [], [ModelError("refused", "fatal")]

    @tool(approval=True)
    async def stamp(ctx: ToolContext, snake_case: int) -> str:
        keys.append(ctx.idempotency_key)
        return "stamped"

    def script(request):
        if request.replies and faults:
            raise faults.pop()
        return "Stamped." if request.replies else call("stamp", snake_case=1)

    clerk = Agent("clerk", ScriptedModel(script), tools=[stamp])

    @workflow
    async def office(ctx: WorkflowContext, text: str) -> str:
        await ctx.now()
        await ctx.sleep(0.01)
        await ctx.wave("stamping", [ctx.task(clerk, text)], retries=1)
        return "filed"

    await host(office, clerk)
    run_id = await client.create("office", "Go")
    await allow(client, run_id)
    assert (await client.wait(run_id)).answer == "filed"

    streams = await streams_of(client, run_id)
    (plan,) = payloads(streams["run"], "WavePlanned")
    task_id = plan["tasks"][0]["taskId"]
    assert list(streams) == ["run", f"task:{task_id}"]
    run, task = streams.values()
    (settled,) = payloads(run, "WaveTaskSettled")
    assert (settled["taskId"], settled["attempt"], settled["output"]) == (task_id, 2, "Stamped.")
    (wave,) = payloads(run, "WaveSettled")
    assert wave["coverage"] == {"planned": 1, "done": 1, "failed": 0, "cancelled": 0}
    assert len(payloads(run, "TimerSet")) == len(payloads(run, "TimerFired")) == 1
    assert [each["attempt"] for each in payloads(task, "TaskStarted")] == [1, 2]
    assert [each["willRetry"] for each in payloads(task, "TaskFailed")] == [True]
    (started,) = payloads(task, "ToolCallStarted")
    assert [started["idempotencyKey"]] == keys and started["input"] == {"snake_case": 1}
    assert [each["tool"] for each in payloads(task, "ApprovalRequested")] == ["stamp"]
    assert [each["decision"] for each in payloads(task, "ApprovalResolved")] == ["allow"]
    return streams


async def a_failed_run(client, host):
    mute = Agent("mute", ScriptedModel([]))

    @workflow
    async def doomed(ctx: WorkflowContext, text: str) -> None:
        await ctx.wave("only", [ctx.task(mute, text)])

    await host(doomed, mute)
    streams = await streams_of(client, (await client.run("doomed", "Go")).task_id)
    run, task = streams.values()
    assert run[-1]["type"] == "RunFailed" and task[-1]["payload"]["willRetry"] is False
    return streams


async def an_edited_and_cancelled_run(client, host):
    payer = Agent("payer", ScriptedModel([call("pay", amount=1), "Paid."]), tools=[Payments().tool])

    def version(text):
        @workflow
        async def edited(ctx: WorkflowContext, _: str) -> None:
            await ctx.random()
            await ctx.wave("first", [ctx.task(WRITER, text)])
            await ctx.wave("second", [ctx.task(payer, "Pay")])
            await ctx.wave("third", [ctx.task(payer, "Pay again")])

        return edited

    old = await host(version("Old"), WRITER, payer)
    run_id = await client.create("edited", "Go")
    await asked(client, run_id)
    await crash(old)
    await host(version("New"), WRITER, payer)
    await allow(client, run_id)
    await asked(client, run_id)
    await client.cancel(run_id)
    assert (await client.wait(run_id)).status == "cancelled"
    streams = await streams_of(client, run_id)
    void = pointed_at(streams["run"], "StreamInvalidated", "fromSeq", 0)
    assert (void["type"], void["payload"]["tasks"][0]["input"]) == ("WavePlanned", "Old")
    return streams


async def an_edited_agent(client, host):
    def version(system):
        model = ScriptedModel([call("pay", amount=1), "Paid."])
        return Agent("revised", model, prompt=system, tools=[Payments().tool], on_edit="rerun")

    old = await host(version("Be brief."))
    task_id = (await client.run("revised", "Pay")).task_id
    await crash(old)
    await host(version("Be thorough."))
    await allow(client, task_id)
    await client.wait(task_id)
    streams = await streams_of(client, task_id)
    assert pointed_at(streams[f"task:{task_id}"], "StreamInvalidated", "fromSeq")["type"].startswith(
        "LlmCall"
    )
    return streams


async def a_long_conversation(client, host):
    @tool
    async def fetch() -> str:
        return "word " * 800

    def script(request):
        return call("fetch") if request.purpose == "turn" and request.replies < 7 else "Enough."

    await host(Agent("reader", ScriptedModel(script, context_window=10_000), tools=[fetch]))
    task_id = await client.create("reader", "Read")
    await client.wait(task_id)
    await client.signal(task_id, "ping")
    await client.wait(task_id)
    for text in ("More", "/compact"):
        await client.send(task_id, text, channel="slack")
        await client.wait(task_id)
    streams = await streams_of(client, task_id)
    assert list(streams) == [f"task:{task_id}"]
    (task,) = streams.values()
    assert {each["kind"] for each in payloads(task, "ContextCompacted")} == {"elide", "summary"}
    assert 1 < payloads(task, "ContextCompacted")[-1]["keepFrom"] < len(task)
    said = [(each["text"], each["channel"]) for each in payloads(task, "UserMessage")]
    assert said == [("Read", None), ("More", "slack"), ("/compact", "slack")]
    assert len(payloads(task, "InputRequested")) == len(said)
    return streams


async def test_real_runs_produce_every_event(client, host):
    seen = defaultdict(set)
    scenarios = a_run_with_a_retry, a_failed_run, an_edited_and_cancelled_run, an_edited_agent
    for scenario in (*scenarios, a_long_conversation):
        for name, stream in (await scenario(client, host)).items():
            seen[name.partition(":")[0]] |= {entry["type"] for entry in stream}
    assert RUN_EVENTS - seen["run"] == set()
    assert TASK_EVENTS - seen["task"] == set()


async def test_a_plan_in_chunks_is_one_entry_and_the_command_prints_each_entry(client, host):
    inputs = [letter * 400_000 for letter in "abcd"]
    roomy = Agent("roomy", ScriptedModel(["Read."], context_window=10**6))

    @workflow
    async def wide(ctx: WorkflowContext, _: str) -> None:
        await ctx.wave("all", [ctx.task(roomy, text) for text in inputs])

    await host(wide, roomy)
    run_id = (await client.run("wide", "Go")).task_id
    records = [each.event.extension_recorded.workflow for each in await client.events(run_id)]
    assert sum(record.HasField("wave_planned") for record in records) > 1
    (plan,) = payloads((await streams_of(client, run_id))["run"], "WavePlanned")
    assert [task["input"] for task in plan["tasks"]] == inputs
    command = sys.executable, "-m", "noeta_server", "events", run_id, "--catalog"
    printed = await asyncio.to_thread(output_of, *command)
    assert [json.loads(line) for line in printed.splitlines()] == await client.catalog(run_id)


async def test_a_run_that_no_runner_has_begun_is_still_a_run(client, host):
    @workflow
    async def idle(ctx: WorkflowContext, text: str) -> str:
        return text

    await host(idle)
    entries = await client.catalog(await client.create("idle", "Go", queue="unserved"))
    assert [(entry["stream"], entry["type"]) for entry in entries] == [("run", "RunCreated")]
    with pytest.raises(TaskNotFound):
        await client.catalog("missing")
