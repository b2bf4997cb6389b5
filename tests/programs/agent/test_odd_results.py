"""Whatever a tool or a hook returns, its call gets one result and the conversation goes on."""

import asyncio
import contextlib

import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent, ToolContext, ToolOutput, tool
from noeta_server.models import Model, ScriptedModel, call
from noeta_server.plugins import Ask, Deny, Plugin, Rewrite
from tests.support.agents import Gate, results


class Hostile:
    def __str__(self):
        raise RuntimeError("no text")

    __bool__ = __iter__ = __str__


@pytest.fixture
def store_settings():
    """No takeover can hide a task that its runner dropped."""
    return {"lease_s": 3600}


@pytest.fixture
def converse(client, host):
    """Run two turns, the first of which calls the tool. Returns the call's result and the log."""

    async def run(function, **hooks):
        used = function if hasattr(function, "spec") else tool(function, name="act")
        plugin = type("Hooks", (Plugin,), {"name": "hooks", **{k: staticmethod(v) for k, v in hooks.items()}})
        await host(
            Agent("a", ScriptedModel([call(used.name), "One.", "Two."]), tools=[used], plugins=[plugin()])
        )
        task_id = await client.create("a", "Go")
        for request in (await client.wait(task_id)).pending:
            await client.answer(task_id, request.request_id, "allow")
        assert (await client.wait(task_id)).answer == "One."
        await client.send(task_id, "Again")
        assert (await client.wait(task_id)).answer == "Two."
        log = await client.events(task_id)
        [finished] = results(log)
        return finished.result, log

    return run


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda ctx: ToolOutput({"n": 1}), "must be text or a list of blocks, not dict"),
        (lambda ctx: ToolOutput(["text"]), "must be text or a list of blocks"),
        (lambda ctx: ToolOutput(None), "not NoneType"),
        (lambda ctx: ToolOutput("ok", end_turn=True), "end_turn must be"),
        (lambda ctx: ToolOutput("ok", is_error=Hostile()), "no text"),
        (lambda ctx: call("act"), "each of its blocks must be"),
        (lambda ctx: [pb.Block(text="")] * 900_000, "too many blocks"),
        (lambda ctx: ctx.wait_for(7), "cannot be used"),
    ],
)
async def test_a_result_that_cannot_be_kept_becomes_an_error(converse, make, words):
    result, _ = await converse(make)
    assert result.is_error and words in text_of(result.content)


@pytest.mark.parametrize(
    "make",
    [
        lambda ctx: ToolOutput("ok", meta=Hostile()),
        lambda ctx: [pb.Block(text="ok"), pb.Block(image={"blob_id": "0" * 64, "media_type": "image/png"})],
        lambda ctx: ctx.send("Hello", "x" * 1000) or "ok",
    ],
)
async def test_a_fault_beside_a_result_does_not_cost_it(converse, make):
    result, _ = await converse(make)
    assert (text_of(result.content), result.is_error) == ("ok", False)


async def test_a_post_to_another_tree_is_refused_alone(client, converse):
    async def act(ctx: ToolContext):
        ctx.send("Hello", await client.create("a"))
        ctx.send("Kept")
        return "ok"

    result, log = await converse(act)
    assert text_of(result.content) == "ok"
    assert any("not in the tree" in each.event.extension_recorded.core.notice.text for each in log)
    assert "Kept" in [
        text_of(item.body.message.message.content) for each in log for item in each.event.input_taken.items
    ]


async def test_a_tool_that_cancels_its_own_task_harms_nothing_else(converse):
    async def act():
        asyncio.current_task().cancel()
        return "ok"

    assert text_of((await converse(act))[0].content) == "ok"


@pytest.mark.long
async def test_a_timeout_holds_although_the_tool_ignores_it(converse):
    gate = Gate()

    @tool(timeout=0.01)
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await gate.tool()

    result, _ = await converse(stubborn)
    gate.open()
    assert "timed out" in text_of(result.content)


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"after_tool": lambda view, call, output: ToolOutput({"n": 1})}, "withheld"),
        ({"after_tool": lambda view, call, output: setattr(output, "content", 5)}, "withheld"),
        ({"after_tool": lambda view, call, output: "redacted"}, "must return ToolOutput(...) or None"),
        ({"before_tool": lambda view, call: Deny(None)}, "denied"),
        ({"before_tool": lambda view, call: Ask(5)}, "denied"),
        ({"before_tool": lambda view, call: Ask("May I?", show=["a list"])}, "denied"),
        ({"before_tool": lambda view, call: Rewrite({"text": "x" * 4_000_000})}, "denied"),
        ({"before_tool": lambda view, call: Ask("May I?", show={Hostile(): 1, "n": Hostile()})}, "ok"),
        ({"before_tool": lambda view, call: Ask("May I?", show=dict.fromkeys(range(50), "x" * 90000))}, "ok"),
        ({"offered": lambda task: 1 / 0}, "ok"),
        ({"offered": lambda task: None}, "ok"),
    ],
)
async def test_a_hooks_odd_answer_stays_with_its_call(converse, hooks, words):
    result, _ = await converse(lambda: "ok", **hooks)
    assert words in text_of(result.content)


@pytest.mark.parametrize("shown", [None, "text", ["a list"]])
async def test_a_preview_that_is_no_dict_still_asks(converse, shown):
    async def preview(*_):
        return shown

    act = tool(lambda: "ok", name="act", approval=True)
    act.preview = preview
    assert text_of((await converse(act))[0].content) == "ok"


@pytest.mark.parametrize("written", [b"bytes", "text"])
async def test_a_model_that_breaks_its_interface_fails_only_the_turn(client, host, written):
    class Odd(Model):
        name = "odd"

        async def complete(self, request, stream):
            stream.write(written)
            return "not a response"

    await host(Agent("a", Odd()))
    outcome = await client.wait(await client.create("a", "Go"))
    assert outcome.status == "waiting" and outcome.error.startswith("llm_error: TypeError")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"prompt": 3}, "the prompt of agent 'a' must be text, or a function"),
        ({"description": None}, "must be text"),
        ({"plugins": [Plugin]}, "must be a Plugin"),
        ({"tools": Gate().tool}, "must be a list"),
        ({"subagents": "helper"}, "must be a list"),
        ({"subagents": [7]}, "an Agent, a workflow or a name"),
    ],
)
def test_an_agent_refuses_an_argument_of_the_wrong_kind(arguments, words):
    with pytest.raises(TypeError, match=words):
        Agent("a", ScriptedModel([]), **arguments)


def test_a_misspelt_hook_is_refused():
    with pytest.raises(TypeError, match="did you mean before_tool"):
        type("Gate", (Plugin,), {"before_tools": lambda self, view, call: Deny("no")})


@pytest.mark.parametrize("then", ["resume", "cancel"])
async def test_a_reduce_that_raises_blocks_the_task_and_costs_no_result(client, deploy, then):
    seen = []

    def agent(reduce):
        hooks = {
            "after_tool": lambda _, view, *rest: view.record("sent"),
            "on_input": lambda _, view, item: seen.append(item.seq),
        }
        counter = type("Counter", (Plugin,), {"name": "counter", "reduce": reduce, **hooks})
        script = ScriptedModel([call("act"), "One.", "Two."])
        return Agent("a", script, tools=[tool(lambda: "ok", name="act")], plugins=[counter()])

    await deploy(agent(lambda _, state, record: state["count"]))
    outcome = await client.wait(task_id := await client.create("a", "Go"))
    assert (
        outcome.blocked.cause == pb.BLOCK_CAUSE_PLUGIN_ERROR and "counter.reduce" in outcome.blocked.message
    )
    assert [text_of(each.result.content) for each in results(await client.events(task_id))] == ["ok"]
    await client.send(task_id, "Hello?")
    if then == "cancel":
        await client.cancel(task_id)
        assert (await client.wait(task_id)).status == "cancelled"
    else:
        await deploy(agent(lambda _, state, record: state))
        await client.resume(task_id)
        assert ((await client.wait(task_id)).answer, seen) == ("Two.", [1, 2, 3])
