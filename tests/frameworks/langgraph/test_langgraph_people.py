"""What people answer, approve and see, in graphs that are built by hand."""

import json
from functools import partial
from types import SimpleNamespace
from typing import Any, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt

from noeta_client import v1 as pb
from noeta_server.frameworks import durable
from tests.support.agents import until
from tests.support.frameworks.langgraph import chat_model, reply

pytestmark = pytest.mark.long


class State(TypedDict, total=False):
    kept: Any
    out: Any


@tool
def refund(n: int) -> str:
    """Refund."""
    return f"refunded {n}"


def one_node(node, name="node"):
    return StateGraph(State).add_node(name, node).add_edge(START, name).compile()


async def test_a_refusal_is_false_and_stays_so_in_a_replay(client, host):
    def ask(state):
        first = interrupt("Pay?")
        interrupt("Again?")
        return {"kept": [first, bool(first)]}

    def act(state):
        interrupt("And again?")
        answer, was_true = state["kept"]
        return {"out": [answer, was_true, bool(answer), answer == "no"]}

    await host(
        durable(StateGraph(State).add_sequence([ask, act]).add_edge(START, "ask").compile(), name="desk")
    )
    for text, expected in [
        ("no", ["no", False, False, True]),
        ("N", ["N", False, False, True]),
        ("False", [False, False, False, False]),
        ("Rejected, too much", ["Rejected, too much", False, False, False]),
        ("yes", ["yes", True, True, False]),
        ("Norway", ["Norway", True, True, False]),
    ]:
        task_id = await client.create("desk", "{}")
        assert "yes or no" in (await client.wait(task_id)).pending[0].detail_json
        for each in (text, "on", "on"):
            await reply(client, task_id, each)
        assert json.loads((await client.wait(task_id)).answer)["out"] == expected


async def test_a_boolean_schema_takes_yes_and_no_and_asks_again_for_anything_else(client, host):
    def node(state):
        return {"out": [interrupt("Pay?", response_schema=bool), interrupt("Pay?", response_schema=bool)]}

    await host(durable(one_node(node), name="desk"))
    task_id = await client.create("desk", "{}")
    for text in ("perhaps", "No", "Y"):
        await reply(client, task_id, text)
    assert json.loads((await client.wait(task_id)).answer)["out"] == [False, True]


@pytest.mark.parametrize("place", ["top", "send", "subgraph", "called", "entrypoint"])
async def test_a_renamed_node_blocks_its_task_until_it_is_back(client, deploy, place):
    def make(name):
        def review(state):
            return {"out": interrupt("Pay?") and refund.invoke({"n": 1})}

        graph = inner = one_node(review, name)
        if place == "send":
            graph = StateGraph(State).add_node(name, review)
            graph = graph.add_conditional_edges(START, lambda state: [Send(name, {})]).compile()
        elif place == "entrypoint":
            review.__name__ = name
            graph = entrypoint()(review)
        elif place != "top":
            graph = one_node(inner if place == "subgraph" else lambda state: inner.invoke(state))
        return durable(graph, name="desk")

    await deploy(make("review"))
    task_id = await client.create("desk", "{}")
    await client.wait(task_id)
    await deploy(make("human_review"))
    await reply(client, task_id, "yes")
    assert "'review'" in (await client.wait(task_id)).blocked.message
    blocked_at = (await client.events(task_id))[-1].seq
    await deploy(make("review"))
    await until(client, task_id, "ToolFinished", after=blocked_at)
    assert json.loads((await client.wait(task_id)).answer)["out"] == "refunded 1"


async def test_a_node_that_has_ended_may_be_renamed(client, deploy):
    def make(name):
        graph = StateGraph(State).add_node(name, one_node(lambda state: {"kept": 1}, name))
        graph.add_node("ask", lambda state: {"out": interrupt("Well?")})
        return durable(graph.add_edge(START, name).add_edge(name, "ask").compile(), name="desk")

    await deploy(make("old"))
    task_id = await client.create("desk", "{}")
    await client.wait(task_id)
    await deploy(make("new"))
    await reply(client, task_id, "fine")
    assert json.loads((await client.wait(task_id)).answer) == {"kept": 1, "out": "fine"}


def test_approval_must_name_a_tool_that_is_found():
    kit = SimpleNamespace(tools={"a": [refund]})

    def helper():
        return [refund.invoke({"n": n}) for n in (1, 2)]

    class Desk:
        def __init__(self):
            self.tool = refund

        def __call__(self, state):
            return self.settle()

        def settle(self):
            return self.tool.invoke({"n": 1})

    for node in (
        ToolNode([refund]),
        lambda state: helper(),
        lambda state: kit.tools["a"][0].invoke({"n": 1}),
        partial(lambda state, use: use.invoke({"n": 1}), use=refund),
        Desk(),
    ):
        graph = StateGraph(State).add_node("own", lambda state: {}).add_node("node", node)
        graph = graph.add_edge(START, "own").add_edge("own", "node").compile()
        durable(graph, name="desk", approval=["refund"])
        with pytest.raises(ValueError, match=r"it has refund.*other_tools=\['issue_refund'\]"):
            durable(graph, name="desk", approval=["issue_refund"])


async def test_a_tool_that_is_made_during_a_run_can_need_approval(client, host):
    def node(state):
        return {"out": tool("late", description="Pay.")(lambda n: "paid").invoke({"n": 1})}

    await host(durable(one_node(node), name="desk", approval=["late"], other_tools=["late"]))
    assert [each.tool for each in (await client.run("desk", "{}")).pending] == ["late"]


def test_a_graph_needs_a_name():
    graph = StateGraph(State).add_node("node", lambda state: {}).add_edge(START, "node")
    with pytest.raises(TypeError, match="name="):
        durable(graph.compile())
    assert durable(graph.compile(name="desk")).name == "desk"


async def test_a_call_tagged_nostream_shows_no_text(client, host, provider):
    model = chat_model(f"{provider.url}/v1")

    def node(state):
        first = model.with_config(tags=["nostream"]).invoke("private")
        second = model.invoke("private", {"tags": ["nostream"]})
        assert first.text == second.text == "1: private"
        return {"messages": [model.invoke("public")]}

    await host(
        durable(StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(), name="desk")
    )
    task_id, shown = await client.create("desk", "go"), ""
    async for update in client.watch(task_id, live_text=True):
        if isinstance(update, pb.LiveText):
            shown += update.text
        elif update.event.HasField("model_replied"):
            assert "private" not in str(update)
        elif update.event.HasField("waiting"):
            break
    assert "private" not in shown and (await client.wait(task_id)).answer == "1: public"
    assert len(provider.requests) == 3


async def test_the_model_is_told_of_a_reviewer_s_edit(client, host, provider):
    await host(
        durable(create_agent(chat_model(f"{provider.url}/v1"), [refund]), name="desk", approval=["refund"])
    )
    task_id = await client.create("desk", "refund:9")
    await client.answer(
        task_id, (await client.wait(task_id)).pending[0].request_id, "allow", arguments={"n": 2}
    )
    answer = (await client.wait(task_id)).answer
    assert "refunded 2" in answer and answer.count("A reviewer edited") == 1
