"""Cost and budgets in dollars, with a price file for one model only."""

import io

import pytest

from noeta_client.content import text_message
from noeta_server import Agent, Retry, ToolContext, tool
from noeta_server.models import ModelError, ModelRequest
from tests.support.providers import Call, MockProvider, Reply

# The mock reports 10 uncached tokens, 20 read from the cache, 5 written to it, and 7 of output.
SONNET = (10 * 3 + 20 * 0.3 + 5 * 3.75 + 7 * 15) / 1e6


@pytest.fixture
def store_settings(tmp_path):
    (tmp_path / "prices.json").write_text('{"anthropic:claude-haiku-4-5": {"input": 0, "output": 1000000}}')
    return {"prices": tmp_path / "prices.json"}


@pytest.fixture
def provider():
    with MockProvider() as running:
        yield running


@tool
async def consult(ctx: ToolContext) -> str:
    await ctx.complete(ModelRequest(messages=[text_message("Well?")]))
    return "asked"


async def test_a_listed_model_is_priced_and_capped_in_dollars(client, host, provider):
    provider.script([Call("consult", "{}")], "Yes.", "Done.")
    await host(Agent("a", provider.model("anthropic", "claude-sonnet-4-5"), tools=[consult]))
    outcome = await client.run("a", "Go", config={"budget": {"usd": 1.5 * SONNET}})
    assert outcome.over_budget and len(provider.requests) == 2
    await client.set_budget(outcome.task_id, usd=1)
    assert (await client.wait(outcome.task_id)).answer == "Done."
    assert (await client.usage(outcome.task_id)).usd == pytest.approx(3 * SONNET)


async def test_the_price_file_wins(client, host, provider):
    provider.script("Done.")
    await host(Agent("a", provider.model("anthropic", "claude-haiku-4-5")))
    assert (await client.usage((await client.run("a", "Go")).task_id)).usd == 7


async def test_a_server_of_ones_own_has_no_price_whatever_its_model_is_called(client, host, provider):
    provider.script("Done.")
    await host(Agent("a", provider.model("openai-chat", "gpt-4o")))
    capped = await client.run("a", "Go", config={"budget": {"usd": 5}})
    assert capped.error.startswith("no_price:") and not provider.requests
    used = await client.usage((await client.run("a", "Go")).task_id)
    assert used.tokens and not used.HasField("usd")


@pytest.mark.parametrize("failing_call", [1, 2], ids=["in the conversation", "from a tool"])
async def test_a_fallback_with_no_price_is_passed_over(client, host, provider, monkeypatch, failing_call):
    provider.script([Call("consult", "{}")], "Yes.", "Done.")
    first, calls = provider.model("anthropic", "claude-sonnet-4-5"), []
    complete = first.complete

    async def fail_once(request, stream):
        calls.append(request)
        if len(calls) == failing_call:
            raise ModelError("overloaded", "transient")
        return await complete(request, stream)

    monkeypatch.setattr(first, "complete", fail_once)
    models = [first, provider.model("openai-chat", "own")]
    await host(Agent("a", models, tools=[consult], retry=Retry(attempts=5, first_delay=0)))
    outcome = await client.run("a", "Go", config={"budget": {"usd": 5}})
    assert (outcome.error, outcome.answer) == ("", "Done.")
    assert (await client.usage(outcome.task_id)).usd == pytest.approx(3 * SONNET)


async def test_recorded_costs_outlive_the_data_that_they_came_from(client, host, provider, monkeypatch):
    provider.script("Done.")
    await host(Agent("a", provider.model("anthropic", "claude-sonnet-4-5")))
    task = (await client.run("a", "Go", config={"one_shot": True, "budget": {"usd": 5}})).task_id
    monkeypatch.setattr("genai_prices.types.ModelInfo.get_prices", None)
    assert not [problem async for step in client.verify() for problem in step.problems]
    exported = b"".join([chunk async for chunk in client.export(task)])
    await client.delete(task)
    await client.import_file(io.BytesIO(exported))
    assert (await client.usage(task)).usd == pytest.approx(SONNET)


@pytest.mark.long
async def test_a_failed_try_is_charged_for_the_tokens_that_were_reported(client, host, provider):
    broken = Reply(["Half"], stop="server_timeout")
    provider.script(broken, [Call("consult", "{}")], broken, "Yes.", Reply(["Odd"], stop="unheard_of"))
    await host(Agent("a", provider.model("anthropic", "claude-sonnet-4-5"), tools=[consult]))
    outcome = await client.run("a", "Go", config={"budget": {"usd": 5}})
    assert "unheard_of" in outcome.error
    assert (await client.usage(outcome.task_id)).usd == pytest.approx(5 * SONNET)
    assert not [problem async for step in client.verify() for problem in step.problems]
