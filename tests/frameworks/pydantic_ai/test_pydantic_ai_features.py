"""What only Pydantic AI has. Most tests deploy anew while a call waits, which replays the turn."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import fastmcp
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    Tool,
)
from pydantic_ai.capabilities import AbstractCapability, ModelFallback, ProcessHistory
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset

from noeta_client import v1 as pb
from noeta_server.frameworks import durable, idempotency_key
from tests.support.agents import until
from tests.support.frameworks import said
from tests.support.frameworks.pydantic_ai import model
from tests.support.logs import names
from tests.support.providers import Call, Status

long = pytest.mark.long


class Receipt(BaseModel):
    n: int


@pytest.fixture
def llm(provider):
    return model(f"{provider.url}/v1")


@pytest.fixture
def replayed(client, deploy):
    """Run a turn, and allow each request only after a restart. Return the outcome and the requests."""

    async def run(agent, message, answer=None, **options):
        await deploy(durable(agent, name="desk", **options))
        outcome, requests = await client.run("desk", message), []
        while outcome.pending:
            requests.append(outcome.pending[0])
            await deploy(durable(agent, name="desk", **options))
            await client.answer(outcome.task_id, requests[-1].request_id, **answer or {"decision": "allow"})
            outcome = await client.wait(outcome.task_id)
        return outcome, requests

    return run


@pytest.mark.parametrize("approval", [[], pytest.param(["pay"], marks=long)])
async def test_a_tool_that_requires_approval_is_asked_about_once(replayed, llm, shop, approval):
    agent = Agent(llm, tools=[Tool(shop.tools[0], requires_approval=True), shop.tools[1]])
    answer = {"decision": "allow", "arguments": {"n": 20}}
    outcome, requests = await replayed(agent, "look:1 | pay:2", answer, approval=approval)
    assert (outcome.answer.splitlines()[0], len(requests)) == ("1: saw 1; paid 20", 1)
    assert shop.starts == {("look", 1): 1, ("pay", 20): 1}


@long
@pytest.mark.parametrize("approval", [[], ["pay"]])
@pytest.mark.parametrize(("decision", "told"), [("allow", "paid"), ("deny", "declined")])
async def test_a_tool_may_ask_for_approval_as_it_runs(replayed, llm, approval, decision, told):
    paid = []

    def pay(ctx: RunContext, n: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"why": "large"})
        paid.append(idempotency_key())
        return "paid"

    agent = Agent(llm, tools=[pay], output_type=[str, DeferredToolRequests])
    outcome, [request] = await replayed(agent, "pay:2", {"decision": decision}, approval=approval)
    assert told in outcome.answer and len(paid) == (decision == "allow")
    assert approval or "why: large" in str(request)


@long
async def test_a_deferred_call_is_a_question(replayed, llm):
    starts = []

    def pay(n: int) -> str:
        starts.append(n)
        raise CallDeferred({"ticket": 7})

    answer = {"decision": "allow", "data": {"answers": {"result": {"other": "wired"}}}}
    outcome, [request] = await replayed(Agent(llm, tools=[pay]), "pay:2", answer)
    assert (outcome.answer, starts) == ("1: wired", [2]) and "ticket: 7" in str(request)


@long
async def test_a_tool_s_retry_is_recorded(replayed, llm, shop):
    starts = []

    def look(n: int) -> str:
        starts.append(n)
        raise ModelRetry("try later")

    agent = Agent(llm, tools=[Tool(look), shop.tools[0]])
    outcome, _ = await replayed(agent, "look:1 | pay:2", approval=["pay"])
    assert "try later" in outcome.answer and starts == [1]


@long
@pytest.mark.parametrize("kind", ["model", "capability"])
async def test_a_fallback_is_tried_and_the_task_parks_when_all_are_down(client, host, provider, llm, kind):
    spare = model(f"{provider.url}/v1", "spare")
    agent = (
        Agent(FallbackModel(llm, spare))
        if kind == "model"
        else Agent(llm, capabilities=[ModelFallback(spare)])
    )
    await host(durable(agent, name="desk"))
    down = Status(503, headers={"retry-after": "600"})
    provider.first.append(down)
    assert (await client.run("desk", "hello")).answer == "1: hello"
    assert [each.body["model"] for each in provider.requests] == ["test", "spare"]
    provider.first += [down, down]
    task = await client.create("desk", "hello")
    assert (await until(client, task, "Waiting")).event.waiting.on == pb.WAIT_ON_TIMER


async def test_structured_output_passes_its_validator(client, host, provider, llm):
    agent = Agent(llm, output_type=Receipt)

    @agent.output_validator
    def positive(receipt: Receipt) -> Receipt:
        if receipt.n < 1:
            raise ModelRetry("too small")
        return receipt

    await host(desk := durable(agent, name="desk"))
    provider.first += [[Call("final_result", '{"n":0}')], [Call("final_result", '{"n":1}')]]
    outcome = await client.run("desk", "go")
    assert desk.read_answer(outcome.answer) == Receipt(n=1)
    assert names(await client.events(outcome.task_id)).count("ToolFinished") == 2


@long
async def test_an_output_function_is_not_repeated(replayed, provider, llm, shop):
    starts = []

    def file(n: int) -> Receipt:
        starts.append(n)
        if n < 1:
            raise ModelRetry("too small")
        return Receipt(n=n)

    provider.first += [
        [Call("final_result", '{"n":0}')],
        [Call("pay", '{"n":1}')],
        [Call("final_result", '{"n":2}')],
    ]
    outcome, _ = await replayed(Agent(llm, tools=shop.tools, output_type=file), "go", approval=["pay"])
    assert (json.loads(outcome.answer), starts) == ({"n": 2}, [0, 2])


@long
@pytest.mark.parametrize("kind", ["function", "dynamic", "mcp", "dynamic mcp", "added", "opted out"])
async def test_no_toolset_s_tool_is_repeated(replayed, llm, shop, kind):
    pay, look = shop.tools[:2]
    server = fastmcp.FastMCP("shop", tools=[look])

    @dataclass
    class Adding(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return CombinedToolset([toolset, FunctionToolset([look])])

    options = {
        "function": {"toolsets": [FunctionToolset([look])]},
        "dynamic": {"toolsets": [lambda ctx: FunctionToolset([look])]},
        "mcp": {"toolsets": [MCPToolset(server)]},
        "dynamic mcp": {"toolsets": [lambda ctx: MCPToolset(server)]},
        "added": {"capabilities": [Adding()]},
        "opted out": {"toolsets": [FunctionToolset([Tool(look, durable=False)])]},
    }
    outcome, _ = await replayed(Agent(llm, tools=[pay], **options[kind]), "look:1 | pay:2", approval=["pay"])
    assert outcome.answer == "1: saw 1; paid 2" and set(shop.starts.values()) == {1}


@long
async def test_an_mcp_server_that_is_down_is_waited_for(client, host, llm, shop):
    failures = [OSError("down")] * 3

    @asynccontextmanager
    async def lifespan(server):
        if failures:
            raise failures.pop()
        yield

    agent = Agent(
        llm, toolsets=[MCPToolset(fastmcp.FastMCP("shop", tools=shop.tools[:1], lifespan=lifespan))]
    )
    await host(durable(agent, name="desk"), retry_delay_s=0.001)
    assert (await client.run("desk", "pay:1")).answer == "1: paid 1" and not failures


@long
async def test_an_agent_in_a_tool_has_its_calls_recorded(client, replayed, llm, shop):
    clerk = Agent(tools=shop.tools[1:])

    async def ask(ctx: RunContext[str], n: int) -> str:
        return f"{ctx.deps} {(await clerk.run(f'look:{n}', model=ctx.model, usage=ctx.usage)).output}"

    agent = Agent(llm, tools=[ask, shop.tools[0]], deps_type=str)
    outcome, _ = await replayed(agent, "ask:1 ask:2 | pay:3", approval=["pay"], make_deps=lambda ctx: "ann")
    assert outcome.answer == "1: ann 1: saw 1; ann 1: saw 2; paid 3" and set(shop.starts.values()) == {1}
    log = names(await client.events(outcome.task_id))
    assert (log.count("ModelReplied"), log.count("ToolStarted")) == (7, 5)
    async with clerk.run_stream("look:9", model=llm) as outside:
        assert await outside.get_output() == "1: saw 9"


@long
async def test_a_history_processor_acts_as_it_does_outside(client, host, provider, llm):
    agent = Agent(llm, capabilities=[ProcessHistory(lambda messages: messages[-3:])])
    await host(durable(agent, name="desk"))
    task = await client.create("desk")
    for word in ("one", "two", "three", "four"):
        await client.ask(task, word)
    assert said(provider.requests[-1]) == ["three", "four"]


@long
async def test_files_reach_a_model_that_cannot_stream(client, host):
    def describe(messages, info):
        files = [each for each in messages[0].parts[0].content if each != "see"]
        return ModelResponse([TextPart(" ".join(each.media_type for each in files))])

    await host(durable(Agent(FunctionModel(describe)), name="desk"))
    images = [pb.Image(media_type="image/png", data=b"\x89PNG\r\n\x1a\n")]
    documents = [pb.Document(media_type="application/pdf", data=b"%PDF-1.4")]
    outcome = await client.run("desk", "see", images=images, documents=documents)
    assert sorted(outcome.answer.split()) == ["application/pdf", "image/png"]


def test_what_cannot_be_durable_is_refused_by_name():
    class Live(AbstractCapability):
        def durable_unsupported_reason(self, spec):
            return "it holds a socket"

    with pytest.raises(ValueError, match="capability Live: it holds a socket"):
        durable(Agent("test", capabilities=[Live()]), name="desk")
    with pytest.raises(ValueError, match="run option message_history"):
        durable(Agent("test"), name="desk", run_options={"message_history": []})
    with pytest.raises(ValueError, match="no model"):
        durable(Agent(), name="desk")


def test_prompts_count_towards_the_version():
    code = (
        durable(Agent("test", instructions="Be brief.", system_prompt="Be kind."), name="desk")
        .plugins[0]
        .code
    )
    assert set(code) >= {"Be brief.", "Be kind."}
