import asyncio
import json
import threading

import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ScriptedModel, call
from tests.support.agents import Gate, Recording, crash, results, spoken, until
from tests.support.logs import names


def raw_call(name, input_json, id=""):
    return pb.Block(tool_use=pb.ToolUse(id=id, name=name, input_json=input_json))


def outcomes(log):
    return [json.loads(finished.meta_json or "{}").get("outcome") for finished in results(log)]


async def test_read_only_calls_run_together_and_no_result_waits_for_a_sibling(client, host):
    slow, quick, write = Gate("slow", read_only=True), Gate("quick", read_only=True), Gate("write")
    model = Recording([[call("slow"), call("quick"), call("write")], "Done."])
    await host(Agent("a", model, tools=[slow.tool, quick.tool, write.tool]))
    quick.open()
    task_id = await client.create("a", "Go")
    first = await until(client, task_id, "ToolFinished")
    assert text_of(first.event.tool_finished.result.content) == "quick finished"
    assert (slow.starts, write.starts) == (1, 0)
    slow.open()
    write.open()
    await client.wait(task_id)
    assert (
        spoken(model.requests[-1].messages)[-1] == "-> slow finished | -> quick finished | -> write finished"
    )


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        (raw_call("nope", "{}"), "no tool named 'nope'"),
        (raw_call("pay", '{"to":"a","amount":12'), "not a complete JSON object"),
        (raw_call("pay", "[1]"), "not a complete JSON object"),
        (raw_call("pay", '{"to":' + "[" * 200 + "]" * 200 + "}"), "not a complete JSON object"),
        (raw_call("pay", '{"to":"a","amount":"12"}'), "amount"),
    ],
)
async def test_bad_arguments_get_an_error_and_the_tool_does_not_run(client, host, block, complaint):
    @tool
    async def pay(to: str, amount: int) -> str:
        raise AssertionError("ran")

    model = Recording([block, "Sorry."])
    await host(Agent("a", model, tools=[pay]))
    outcome = await client.run("a", "Go")
    log = await client.events(outcome.task_id)
    [finished] = results(log)
    assert finished.result.is_error and complaint in text_of(finished.result.content)
    assert "ToolStarted" not in names(log) and outcome.answer == "Sorry."
    assert isinstance(json.loads(model.requests[-1].messages[1].content[0].tool_use.input_json), dict)


async def test_reused_call_ids_become_unique_and_so_do_idempotency_keys(client, host):
    @tool
    async def key(ctx: ToolContext) -> str:
        return ctx.idempotency_key

    same = raw_call("key", "", "call_0")
    await host(Agent("a", ScriptedModel([[same, same], same, raw_call("key", "{}"), "Done."]), tools=[key]))
    done = [results(await client.events((await client.run("a", "Go")).task_id)) for _ in range(2)]
    assert len({finished.result.call_id for finished in done[0]}) == 4
    assert len({text_of(finished.result.content) for task in done for finished in task}) == 8


@pytest.mark.parametrize("error", [ValueError("bad \ud800 \0"), SystemExit(3), asyncio.CancelledError()])
async def test_whatever_a_tool_raises_is_an_error_result(client, host, error):
    @tool
    async def boom() -> str:
        raise error

    await host(Agent("a", ScriptedModel([call("boom"), "Noted."]), tools=[boom]))
    outcome = await client.run("a", "Go")
    assert outcome.answer == "Noted."
    assert results(await client.events(outcome.task_id))[0].result.is_error


async def test_nul_large_integers_and_half_pairs_pass_through_a_tool(client, host):
    @tool
    async def echo(id: int, text: str) -> dict:
        return {"id": id, "text": text + "\udc00"}

    sent = raw_call("echo", '{"id": 9007199254740993, "text": "a\\u0000\\ud800"}')
    await host(Agent("a", ScriptedModel([sent, "Done."]), tools=[echo]))
    [finished] = results(await client.events((await client.run("a", "Go")).task_id))
    assert text_of(finished.result.content) == '{"id":9007199254740993,"text":"a\\u0000\ufffd\ufffd"}'


@pytest.mark.parametrize("how", ["timeout", "stop"])
async def test_the_late_result_of_an_interrupted_thread_is_dropped(client, host, how):
    entered, finish, finished = threading.Event(), threading.Event(), threading.Event()

    @tool(timeout=0.01 if how == "timeout" else None)
    def slow() -> str:
        entered.set()
        finish.wait()
        finished.set()
        return "late"

    await host(Agent("a", ScriptedModel([call("slow"), "One.", "Two."]), tools=[slow]))
    task_id = await client.create("a", "Go")
    await asyncio.to_thread(entered.wait)
    if how == "stop":
        await client.cancel(task_id, turn_only=True)
    await client.wait(task_id)
    finish.set()
    await asyncio.to_thread(finished.wait)
    await client.send(task_id, "Again")
    await client.wait(task_id)
    assert outcomes(await client.events(task_id)) == ["unknown"]


@pytest.mark.parametrize("how", ["stop", "crash", "fork"])
async def test_each_of_three_calls_has_one_result_whatever_stops_them(client, host, how):
    gates = [Gate(name) for name in ("one", "two", "three")]
    model = Recording([[call("one"), call("two"), call("three")], "Next.", "Last."])
    agent = Agent("a", model, tools=[gate.tool for gate in gates])
    runner = await host(agent)
    gates[0].open()
    gates[2].open()
    task_id = await client.create("a", "Go")
    await gates[1].entered.wait()
    if how == "stop":
        await client.cancel(task_id, turn_only=True)
    elif how == "crash":
        await crash(runner)
        await host(agent)
    else:
        task_id = await client.create("a", history_from=task_id)
    await client.wait(task_id)
    await client.send(task_id, "More")
    assert not (await client.wait(task_id)).error
    one, two, three = spoken(model.requests[-1].messages)[2].split(" | ")
    assert one == "-> one finished" and "outcome is unknown" in two
    assert "three finished" in three if how == "crash" else "never started" in three
    assert [gate.starts for gate in gates] == [1, 1, how == "crash"]


async def test_cancel_interrupts_parallel_tools_and_ends_the_task(client, host):
    gates = [Gate(name, read_only=True) for name in ("one", "two")]
    await host(Agent("a", ScriptedModel([[call("one"), call("two")]]), tools=[gate.tool for gate in gates]))
    task_id = await client.create("a", "Go")
    await gates[1].entered.wait()
    await client.cancel(task_id)
    assert (await client.wait(task_id)).status == "cancelled"
    assert all(gate.left.is_set() for gate in gates)
    assert outcomes(await client.events(task_id)) == ["unknown", "unknown"]


async def test_a_retry_safe_call_starts_again_three_times_at_most(client, host):
    gate = Gate(retry_safe=True)
    agent = Agent("a", ScriptedModel([call("hold"), "Gave up."]), tools=[gate.tool])
    runner = await host(agent)
    task_id = await client.create("a", "Go")
    for _ in range(4):
        await gate.entered.wait()
        gate.entered.clear()
        await crash(runner)
        runner = await host(agent)
    assert (await client.wait(task_id)).answer == "Gave up."
    assert gate.starts == 4 and outcomes(await client.events(task_id)) == ["unknown"]
