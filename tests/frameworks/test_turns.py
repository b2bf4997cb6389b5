"""Conversations with a durable agent, and what its log shows."""

import asyncio
import itertools

import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent, workflow
from noeta_server.frameworks import idempotency_key
from noeta_server.models import ScriptedModel, call
from tests.support.agents import crash, live_text_of, read_text, results
from tests.support.data import problems
from tests.support.frameworks import said
from tests.support.logs import names
from tests.support.providers import Call, Reply

CALLS = ("ModelCalled", "ModelReplied", "ToolStarted", "ToolFinished")


async def test_its_calls_are_ordinary_events_with_usage(client, host, desk, provider):
    await host(desk())
    outcome = await client.run("desk", "pay:1")
    assert (outcome.status, outcome.answer) == ("done", "1: paid 1")
    log = await client.events(outcome.task_id)
    assert [name for name in names(log) if name in CALLS] == [*CALLS, *CALLS[:2]]
    assert [text_of(each.result.content) for each in results(log)] == ["paid 1"]
    usage = await client.usage(outcome.task_id)
    assert (usage.tokens, usage.models[0].usage.cache_read) == (2 * 42, 2 * 20)
    assert len(provider.requests) == 2 and await problems(client) == []


async def test_a_conversation_goes_on_across_runners_and_forks(client, deploy, desk, provider, shop):
    await deploy(desk())
    task = await client.create("desk")
    for number, order in enumerate(["pay:1", "hello", "look:2 | pay:3"], 1):
        await deploy(desk())
        assert (await client.ask(task, order)).answer.startswith(f"{number}: ")
    assert said(provider.requests[-1], "tool") == ["paid 1", "saw 2", "paid 3"]
    assert (await client.wait(await client.fork(task, "aside"))).answer == "4: aside"
    assert (await client.ask(task, "more")).answer == "4: more"
    assert set(shop.starts.values()) == {1}


async def test_tools_run_side_by_side(client, host, desk):
    await host(desk())
    assert (await client.run("desk", "meet:1 meet:2")).answer == "1: met 1; met 2"


async def test_a_reply_is_watched_as_it_is_written_and_a_stop_keeps_it(client, host, desk, provider):
    await host(desk())
    provider.first.append(Reply(["Once upon"], end="hang"))
    task = await client.create("desk", "a story")
    async with live_text_of(client, task) as updates:
        await read_text(updates, "Once upon")
    await client.cancel(task, turn_only=True)
    assert (await client.wait(task)).answer == "Once upon"
    assert await asyncio.to_thread(provider.hung_up.wait)
    assert (await client.ask(task, "again")).answer.endswith(": again")
    assert "a story" in "".join(said(provider.requests[-1]))


async def test_the_turn_after_a_stop_is_told_what_had_been_done(client, host, desk, provider, shop):
    await host(desk())
    task = await client.create("desk", "pay:1 | hold:2")
    await shop.entered.wait()
    await client.cancel(task, turn_only=True)
    await client.wait(task)
    await client.ask(task, "and now")
    told = "".join(said(provider.requests[-1]))
    assert "paid 1" in told and "outcome is unknown" in told and set(shop.starts.values()) == {1}


async def test_a_message_that_comes_during_a_turn_gets_its_answer(client, host, desk, shop):
    await host(desk())
    task = await client.create("desk", "hold:1")
    await shop.entered.wait()
    await client.send(task, "by the way", when="now")
    shop.open.set()
    assert (await client.wait(task)).answer == "2: by the way"


async def test_it_is_a_wave_s_task_and_a_sub_agent(client, host, desk):
    agent = desk(description="Pays.")

    @workflow
    async def batch(ctx, text: str) -> list[str]:
        return [
            each.answer for each in await ctx.wave("all", [ctx.task(agent, f"pay:{n}") for n in range(3)])
        ]

    script = [call("delegate", agent="desk", task="pay:7"), "Done."]
    await host(batch, Agent("boss", ScriptedModel(script), subagents=[agent]))
    assert (await client.run("batch", "Go")).answer == '["1: paid 0","1: paid 1","1: paid 2"]'
    [delegated] = results(await client.events((await client.run("boss", "Go")).task_id))
    assert "1: paid 7" in text_of(delegated.result.content)


@pytest.mark.parametrize("size", [20_000, pytest.param(5_000_000, marks=pytest.mark.long)])
async def test_a_large_result_reaches_the_model_whole_after_a_restart(client, deploy, desk, provider, size):
    await deploy(desk())
    provider.first += [[Call("dump", f'{{"n":{size}}}')], "Ok."]
    task = await client.create("desk", "dump it")
    await client.wait(task)
    await deploy(desk())
    await client.ask(task, "again")
    assert said(provider.requests[-1], "tool") == ["x" * size]


async def test_each_turn_adds_the_same_amount_to_the_log(client, host, desk):
    await host(desk())
    task, sizes = await client.create("desk"), []
    for _ in range(8):
        await client.ask(task, "dump:2000")
        sizes.append(sum(each.ByteSize() for each in await client.events(task)))
    added = [after - before for before, after in itertools.pairwise(sizes)]
    assert added[-1] < 1.05 * added[0]


async def test_a_safe_tool_that_starts_again_has_the_same_key(client, host, desk):
    keys, started = [], asyncio.Event()

    async def pay(n: int) -> str:
        """Pay."""
        keys.append(idempotency_key())
        started.set()
        return "paid" if len(keys) > 1 else await asyncio.Future()

    runner = await host(desk([pay], retry_safe=["pay"]))
    task = await client.create("desk", "pay:1 | pay:2")
    await started.wait()
    await crash(runner)
    await host(desk([pay], retry_safe=["pay"]))
    assert (await client.wait(task)).answer == "1: paid; paid"
    assert keys[0] == keys[1] != keys[2]


async def test_a_cancel_ends_a_running_tool(client, host, desk, shop):
    await host(desk())
    task = await client.create("desk", "hold:1")
    await shop.entered.wait()
    await client.cancel(task)
    assert (await client.wait(task)).status == "cancelled"
    info = await client.get(task)
    assert (info.status, info.unknown_outcomes) == (pb.TASK_STATUS_CANCELLED, 1)


async def test_a_secret_that_a_tool_returns_stays_out_of_the_log(client, host, desk, provider):
    async def look(n: int) -> str:
        """Look."""
        return "the key is hunter2-hunter2"

    await host(desk([look]))
    outcome = await client.run("desk", "look:1", secrets={"key": "hunter2-hunter2"})
    assert outcome.status == "done"
    assert "hunter2" not in str(await client.events(outcome.task_id)) + provider.requests[-1].text
