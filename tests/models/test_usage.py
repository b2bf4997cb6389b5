"""Tokens count whether a model reports them, hides them or leaves them out."""

import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server import Agent, tool
from noeta_server.models import Model
from tests.support.providers import Raw, Reply, chat, messages, responses


def without_usage(value):
    if not isinstance(value, dict):
        return value
    return {key: without_usage(inner) for key, inner in value.items() if key != "usage"}


async def test_absent_usage_is_estimated_and_marked(provider, api, model, ask):
    provider.script("Counted.")
    assert (await ask(model)).usage.estimated == 0
    server = {"anthropic": messages, "openai": responses, "openai-chat": chat}[api]
    events, final = server.events(provider.requests[0].body, Reply(["word " * 20]))
    provider.script(Raw([without_usage(event) for event in events + final]))
    usage = (await ask(model, text_message("word " * 800))).usage
    assert 1000 <= usage.uncached < 1020 and 25 <= usage.output < 60
    assert usage.estimated == usage.uncached + usage.output


@pytest.mark.parametrize(
    "total", [{"total_tokens": 374}, {"completion_tokens_details": {"reasoning_tokens": 89}}]
)
async def test_hidden_tokens_count_as_reasoning(provider, ask, total):
    counted = {"usage": {"prompt_tokens": 279, "completion_tokens": 6, **total}}
    provider.script(Raw([chat.chunk(content="Hi") | counted, chat.chunk("stop") | counted]))
    assert (await ask(provider.model("openai-chat"))).usage == pb.Usage(uncached=279, output=95, reasoning=89)


class Uncounted(Model):
    """Calls a tool for ever, with one reply object that has no usage."""

    name = "uncounted"

    def __init__(self):
        call = pb.Block(tool_use=pb.ToolUse(name="read"))
        self.reply = pb.ModelResponse(message=pb.Message(content=[call]), stop_reason=pb.STOP_REASON_TOOL_USE)
        self.calls = 0

    async def complete(self, request, stream):
        self.calls += 1
        assert self.calls < 10, "the budget did not hold"
        return self.reply


async def test_a_budget_stops_a_model_that_reports_no_usage(host, client):
    async def read() -> str:
        return "word " * 800

    model = Uncounted()
    await host(Agent("a", model, tools=[tool(read)]))
    outcome = await client.run("a", "Read", config={"budget": {"tokens": 2500}})
    used = await client.usage(outcome.task_id)
    assert model.calls == 3 and used.models[0].usage.estimated == used.tokens > 2500


def with_total(value):
    if not isinstance(value, dict):
        return value
    return {k: v | {"total_tokens": 142} if k == "usage" and v else with_total(v) for k, v in value.items()}


@pytest.mark.parametrize(("api", "server"), [("anthropic", messages), ("openai", responses)])
async def test_hidden_tokens_count_on_the_other_apis(provider, ask, api, server):
    provider.script("Counted.")
    plain = (await ask(model := provider.model(api))).usage
    events, final = server.events(provider.requests[0].body, Reply(["Hi"]))
    provider.script(Raw(events + [with_total(event) for event in final]))
    usage = (await ask(model)).usage
    assert (usage.uncached, usage.output) == (plain.uncached, plain.output + 100) and usage.reasoning >= 100
