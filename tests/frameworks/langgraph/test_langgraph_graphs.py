"""Graphs that are built by hand, and what `create_agent` has beyond the shared suite."""

import asyncio
import itertools
import json
import operator
import sys
import uuid
from collections import Counter
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.mcp import MCPAdapter
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime, create_react_agent
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from noeta_client import v1 as pb
from noeta_server.frameworks import durable
from tests.support.agents import crash
from tests.support.data import problems
from tests.support.faults import Tripwire
from tests.support.frameworks import said
from tests.support.frameworks.langgraph import chat_model, reply
from tests.support.logs import names
from tests.support.providers import Call, Reply

pytestmark = pytest.mark.long


class Sums(TypedDict, total=False):
    n: Annotated[int, lambda old, new: new]
    out: Annotated[list, operator.add]


class Total(BaseModel):
    cents: int


@pytest.fixture
def model(provider):
    return chat_model(f"{provider.url}/v1")


@pytest.fixture
def paid():
    return Counter()


@pytest.fixture
def pay(paid):
    @tool
    def pay(n: int, note: str = "") -> str:
        """Pay."""
        paid[n] += 1
        return f"paid {n}"

    return pay


def chain(*nodes, state=Sums, **options):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)


async def killed_at(point, wire, host, agent, play):
    wire.arm(point)
    runner, playing = await host(agent), asyncio.ensure_future(play())
    if tripped := await wire.trips_before(playing):
        await crash(runner)
        runner = await host(agent)
    outcome = await playing
    await crash(runner)
    return outcome, tripped


@pytest.mark.parametrize("restart", [False, True])
async def test_a_node_that_starts_again_after_an_interrupt_repeats_no_call(
    client, deploy, model, provider, pay, paid, restart
):
    ran = Counter()

    def before(state):
        ran["before"] += 1

    def node(state):
        text = "".join(each.text for each in model.stream("at hello"))
        receipt = pay.invoke({"n": state["n"], "note": str(uuid.uuid4())})
        return {"out": [text, receipt, interrupt("Name?"), interrupt("Cents?", response_schema=int)]}

    def make():
        return durable(chain(before, node, checkpointer=InMemorySaver()), name="desk")

    await deploy(make())
    task_id = await client.create("desk", '{"n": 3}')
    for text in ("Ann", "many", "12"):
        await client.wait(task_id)
        if restart:
            await deploy(make())
        await reply(client, task_id, text)
    answer = json.loads((await client.wait(task_id)).answer)
    assert answer == {"n": 3, "out": ["1: at hello", "paid 3", "Ann", 12]}
    assert (paid, ran, len(provider.requests)) == ({3: 1}, {"before": 1}, 1)
    assert await problems(client) == []


async def test_an_interrupt_in_a_tool_keeps_its_own_answer(client, host, pay, paid):
    @tool
    async def confirm(n: int) -> str:
        """Pay, and ask."""
        return f"{await pay.ainvoke({'n': n})} for {interrupt('Who?')}"

    async def node(state):
        return {"out": [await confirm.ainvoke({"n": 1}), interrupt("Why?")]}

    await host(durable(chain(node), name="desk"))
    task_id = await client.create("desk", "{}")
    await reply(client, task_id, "Ann")
    await reply(client, task_id, "rent")
    assert json.loads((await client.wait(task_id)).answer)["out"] == ["paid 1 for Ann", "rent"]
    assert paid == {1: 1}


@pytest.mark.parametrize(("safe", "starts"), [([], 1), (["flaky"], 2)])
async def test_a_retry_policy_repeats_only_a_safe_tool_that_failed(client, host, pay, paid, safe, starts):
    @tool
    async def flaky() -> str:
        """Fail once."""
        paid["flaky"] += 1
        if paid["flaky"] == 1:
            raise ConnectionError("down")
        return "up"

    async def node(state):
        return {"out": [await pay.ainvoke({"n": 1}), await flaky.ainvoke({})]}

    graph = StateGraph(Sums).add_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    await host(durable(graph.add_edge(START, "node").compile(), name="desk", retry_safe=safe))
    assert (await client.run("desk", "{}")).status == ("done" if safe else "failed")
    assert paid == {1: 1, "flaky": starts}


async def test_branches_of_one_node_get_their_own_replies_in_a_replay(client, host, model, provider):
    async def twice(text):
        return (await model.ainvoke((await model.ainvoke(text)).text[3:] + "!")).text

    async def node(state):
        return {"out": [*await asyncio.gather(twice("a"), twice("b")), interrupt("Well?")]}

    await host(durable(chain(node), name="desk"))
    task_id = await client.create("desk", "{}")
    await reply(client, task_id, "false")
    assert json.loads((await client.wait(task_id)).answer)["out"] == ["1: a!", "1: b!", False]
    assert len(provider.requests) == 4


async def test_kills_in_sends_and_subgraphs_repeat_no_tool(client, host, paid, monkeypatch):
    @tool
    async def charge(n: int) -> str:
        """Pay."""
        paid[n] += 1
        return "ok"

    async def inner(state):
        return {"out": [await charge.ainvoke({"n": state["n"]})]}

    # With no checkpoints, its tasks have new ids every time.
    forgetful = chain(inner, checkpointer=False)

    async def outer(state):
        return {"out": (await forgetful.ainvoke({"n": state["n"] + 10}))["out"]}

    graph = StateGraph(Sums).add_node("sub", chain(inner, outer))
    graph = graph.add_node("each", lambda state: {}).add_edge(START, "each")
    graph.add_conditional_edges("each", lambda state: [Send("sub", {"n": n}) for n in (1, 2)])
    wire, agent = Tripwire(monkeypatch), durable(graph.compile(), name="desk")
    for point in itertools.count():
        paid.clear()
        outcome, tripped = await killed_at(point, wire, host, agent, lambda: client.run("desk", "{}"))
        assert set(paid.values()) <= {1}
        if outcome.status == "done":
            assert json.loads(outcome.answer)["out"] == ["ok"] * 4 and len(paid) == 4
        else:
            assert "outcome is unknown" in outcome.error
        if not tripped:
            break
    assert point > 4


async def test_kills_around_interrupts_give_each_its_own_answer(client, host, monkeypatch):
    async def node(state):
        return {"out": [interrupt("one"), interrupt("two")]}

    async def play():
        task_id = await client.create("desk", "{}")
        while pending := (outcome := await client.wait(task_id)).pending:
            text = "first" if "one" in pending[0].detail_json else "second"
            await reply(client, task_id, text)
        return outcome

    graph = StateGraph(Sums).add_node("sub", chain(node)).add_edge(START, "sub").compile()
    wire, agent = Tripwire(monkeypatch), durable(graph, name="desk")
    for point in itertools.count():
        outcome, tripped = await killed_at(point, wire, host, agent, play)
        assert json.loads(outcome.answer)["out"] == ["first", "second"]
        if not tripped:
            break
    assert point > 4


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_the_approval_middleware_makes_one_request_for_each_call(client, host, model, pay, paid, mode):
    gate = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)
    await host(durable(create_agent(model, [pay], middleware=[gate]), name="desk", approval=["pay"]))
    task_id = await client.create("desk", "pay:1 pay:2 pay:3")
    first, second, third = sorted((await client.wait(task_id)).pending, key=lambda each: each.input_json)
    assert (await client.get(task_id)).status == pb.TASK_STATUS_WAITING and first.tool == "pay"
    await client.answer(task_id, first.request_id, "deny", data={"message": "too much"})
    await client.answer(task_id, second.request_id, "allow", arguments={"n": 20})
    await client.answer(task_id, third.request_id, "allow")
    answer = (await client.wait(task_id)).answer
    assert all(each in answer for each in ("too much", "paid 20", "paid 3")) and paid == {20: 1, 3: 1}
    assert names(await client.events(task_id)).count("ToolFinished") == 3 and await problems(client) == []


async def test_an_agent_inside_a_tool_can_wait_for_approval(client, host, model, provider, pay, paid):
    clerk = create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])

    @tool
    def delegate(n: int) -> str:
        """Have the clerk pay."""
        return clerk.invoke({"messages": [("user", f"pay:{n}")]})["messages"][-1].text

    await host(durable(create_agent(model, [delegate]), name="desk"))
    task_id = await client.create("desk", "delegate:1 delegate:2")
    for request in (await client.wait(task_id)).pending:
        await client.answer(task_id, request.request_id, "allow")
    assert (await client.wait(task_id)).answer == "1: 1: paid 1; 1: paid 2"
    assert paid == {1: 1, 2: 1} and len(provider.requests) == 6


async def test_invalid_arguments_are_told_to_the_model_in_a_replay_too(
    client, host, model, provider, pay, shop
):
    with pytest.warns(DeprecationWarning):
        graph = create_react_agent(model, [pay, shop.tools[1]], version="v1")
    await host(durable(graph, name="desk", approval=["look"]))
    provider.first.append([Call("pay", '{"n":"many"}'), Call("look", '{"n":1}')])
    task_id = await client.create("desk", "go")
    await client.answer(task_id, (await client.wait(task_id)).pending[0].request_id, "allow")
    answer = (await client.wait(task_id)).answer
    assert "valid integer" in answer and answer.endswith("saw 1")


async def test_a_tool_gets_the_context_and_can_hand_off(client, host, model):
    @tool
    def transfer(n: int, runtime: ToolRuntime[dict]) -> Command:
        """Hand off."""
        note = ToolMessage(runtime.context["user"], tool_call_id=runtime.tool_call_id)
        return Command(goto="billing", graph=Command.PARENT, update={"messages": [note]})

    graph = StateGraph(MessagesState).add_node("front", create_agent(model, [transfer]))
    graph.add_node("billing", lambda state: {"messages": [AIMessage(f"Hi {state['messages'][-1].text}")]})
    await host(
        durable(graph.add_edge(START, "front").compile(), name="desk", make_deps=lambda ctx: ctx.context)
    )
    outcome = await client.run("desk", "transfer:1", context={"user": "ann"})
    assert outcome.answer == "Hi ann" and "runtime" not in str(await client.events(outcome.task_id))


@pytest.mark.parametrize("by_tool", [True, False])
async def test_structured_output_is_the_answer(client, host, model, provider, pay, by_tool):
    strategy = ToolStrategy(Total) if by_tool else ProviderStrategy(Total, strict=True)
    await host(agent := durable(create_agent(model, [pay], response_format=strategy), name="desk"))
    provider.first.append([Call("Total", '{"cents":5}')] if by_tool else '{"cents":5}')
    assert agent.read_answer((await client.run("desk", "sum")).answer) == Total(cents=5)


async def test_an_entrypoint_takes_and_gives_json(client, host, pay, paid):
    @task
    async def one(n):
        return await pay.ainvoke({"n": n})

    @entrypoint()
    async def flow(numbers):
        return [*await asyncio.gather(*map(one, numbers)), interrupt("Well?")]

    await host(durable(flow, name="desk"))
    task_id = await client.create("desk", "[1, 2]")
    await reply(client, task_id, "fine")
    assert (await client.wait(task_id)).answer == '["paid 1","paid 2","fine"]' and paid == {1: 1, 2: 1}
    assert "as JSON" in (await client.run("desk", "hello")).error


async def test_a_graph_that_keeps_its_messages_to_itself_takes_json_and_keeps_its_state(client, deploy):
    def node(state: Sums):
        return {"out": [state["n"]], "messages": [AIMessage("private")]}

    graph = StateGraph(MessagesState, input_schema=Sums, output_schema=Sums).add_node(node)
    agent = durable(graph.add_edge(START, "node").compile(), name="desk")
    await deploy(agent)
    task_id = await client.create("desk")
    await client.ask(task_id, '{"n": 1}')
    assert "as JSON" in (await client.ask(task_id, "two")).error
    await deploy(agent)
    assert json.loads((await client.ask(task_id, '{"n": 2}')).answer) == {"n": 2, "out": [1, 2]}


async def test_a_blocking_call_in_an_async_node_is_refused(client, host, pay, paid):
    async def node(state):
        return {"out": [pay.invoke({"n": 1})]}

    await host(durable(chain(node), name="desk"))
    assert "ainvoke" in (await client.run("desk", "{}")).error and not paid


async def test_a_model_s_event_stream_is_refused(client, host, model, provider):
    async def node(state):
        await (await model.astream_events("hello", version="v3"))

    await host(durable(chain(node), name="desk"))
    assert "cannot be recorded" in (await client.run("desk", "{}")).error and not provider.requests


async def test_images_reach_the_model_and_the_stop_reason_reaches_the_log(client, host, model, provider):
    await host(durable(create_agent(model), name="desk"))
    provider.first.append(Reply(["A do"], stop="length"))
    image = pb.Image(media_type="image/png", data=b"\x89PNG\r\n\x1a\n")
    pdf = pb.Document(media_type="application/pdf", data=b"%PDF-1.4", name="a.pdf")
    outcome = await client.run("desk", "See", images=[image], documents=[pdf])
    sent = provider.requests[0]
    assert said(sent) == ["See"] and "image/png;base64,iVBOR" in sent.text and "pdf;base64,JVBER" in sent.text
    log = [each.event for each in await client.events(outcome.task_id)]
    [replied] = [each.model_replied.response for each in log if each.HasField("model_replied")]
    assert replied.stop_reason == pb.STOP_REASON_MAX_TOKENS


async def test_an_mcp_tool_is_a_tool(client, host, model, provider):
    server = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    async with MCPAdapter({"mcpServers": {"time": server}}) as adapter:
        tools = [each.model_copy(update={"return_direct": True}) for each in await adapter.list_tools()]
        graph = create_agent(model, tools)
        await host(durable(graph, name="desk", approval=["get_current_time"]))
        provider.first.append([Call("get_current_time", '{"timezone":"UTC"}')])
        task_id = await client.create("desk", "when")
        await client.answer(task_id, (await client.wait(task_id)).pending[0].request_id, "allow")
        assert "datetime" in (await client.wait(task_id)).answer


def test_the_graph_still_runs_outside_noeta(provider, pay):
    model = chat_model(f"{provider.url}/v1", streaming=True, stream_usage=True)
    graph = create_agent(model, [pay])
    durable(graph, name="desk")
    assert graph.invoke({"messages": [("user", "pay:1")]})["messages"][-1].text == "1: paid 1"
    assert len(list(model.stream("hello"))) > 1 and graph.checkpointer is None


def test_what_cannot_be_durable_is_refused_by_name(model, pay):
    graph = create_agent(model, [pay])
    for given, options, named in [
        (StateGraph(Sums), {}, "compile"),
        (create_agent(model, [pay], interrupt_before=["tools"]), {}, "interrupt_before"),
        (graph, {"run_options": {"durability": "exit"}}, "durability"),
        (graph, {"run_options": {"config": {"configurable": {"thread_id": "1"}}}}, "thread_id"),
        (graph, {"approval": ["refund"]}, "it has pay"),
    ]:
        with pytest.raises(ValueError, match=named):
            durable(given, name="desk", **options)
