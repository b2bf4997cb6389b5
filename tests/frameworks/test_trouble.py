"""Outages, refusals, budgets and limits."""

from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from tests.support.agents import until
from tests.support.providers import Call, Reply, Status


async def test_an_outage_parks_the_task_and_repeats_no_tool(client, host, desk, provider, shop):
    await host(desk())
    provider.first += [[Call("pay", '{"n":1}')], Status(503, headers={"retry-after": "600"})]
    task = await client.create("desk", "pay:1")
    assert (await until(client, task, "Waiting")).event.waiting.on == pb.WAIT_ON_TIMER
    assert (await client.get(task)).status == pb.TASK_STATUS_WAITING and shop.starts == {("pay", 1): 1}


async def test_a_try_that_fails_for_a_passing_cause_is_repeated(client, host, desk, provider):
    await host(desk(), retry_delay_s=0.001)
    provider.first += [Status(500), Reply(["Hal"], end="cut"), Reply(["Hal"], end="error"), Status(429)]
    assert (await client.run("desk", "pay:1")).answer == "1: paid 1"


async def test_a_refusal_fails_the_turn_and_a_retry_goes_on_from_there(client, host, desk, provider, shop):
    await host(desk())
    provider.first += [[Call("pay", '{"n":1}')], Status(401, "Wrong key.", "authentication_error")]
    outcome = await client.run("desk", "pay:1")
    assert outcome.reason == "llm_error" and "Wrong key" in outcome.error
    assert (await client.wait(await client.retry(outcome.task_id))).answer == "1: paid 1"
    assert shop.starts == {("pay", 1): 1} and len(provider.requests) == 3


async def test_a_budget_holds_it_until_the_cap_is_raised(client, host, desk, provider, shop):
    await host(desk())
    outcome = await client.run("desk", "pay:1 | pay:2", config={"budget": {"tokens": 40}})
    assert outcome.over_budget and len(provider.requests) == 1
    await client.set_budget(outcome.task_id, tokens=1000)
    assert (await client.wait(outcome.task_id)).answer == "1: paid 1; paid 2"
    assert set(shop.starts.values()) == {1}


async def test_a_limit_on_its_model_holds_it_with_no_runner(client, host, desk, provider, shop):
    await host(desk())
    await client.set_limit(model="openai:test", rpm=1)
    task = await client.create("desk", "pay:1")
    await until(client, task, "ToolFinished")
    while (await client.get(task)).status != pb.TASK_STATUS_READY:
        assert len(provider.requests) == 1
    await client.delete_limit(model="openai:test")
    assert (await client.wait(task)).answer == "1: paid 1" and shop.starts == {("pay", 1): 1}


async def test_max_turns_ends_a_loop(client, host, desk):
    await host(desk())
    assert (await client.run("desk", "look:1 | look:2", config={"max_turns": 2})).reason == "max_turns"


async def test_a_conversation_blocks_if_its_agent_is_rewritten_with_another_framework(client, deploy, desk):
    await deploy(desk())
    task = await client.create("desk")
    await client.ask(task, "one")
    await deploy(Agent("desk", ScriptedModel(["Hello."])))
    assert "different names" in (await client.ask(task, "two")).blocked.message
