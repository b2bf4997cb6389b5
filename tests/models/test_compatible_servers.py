"""Servers that speak Chat Completions, each in its own way."""

import json

import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_message, text_of
from noeta_client.contract.text import to_json
from noeta_server import Agent, tool
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.models import ModelError
from tests.support.providers import Call, Raw, Status, Think, vendors
from tests.support.providers.chat import chunk
from tests.support.providers.vendors import VENDORS, VendorMock, calls, replies

CHAT = "openai-chat"
HI = text_message("Hi")
TOOLS = (ToolSpec("get", "Get one.", '{"type":"object"}'),)
THOUGHT = "Let me think this over 😀, twice over."
every_vendor = pytest.mark.parametrize("vendor", VENDORS)


def results(*ids):
    return pb.Message(
        role=pb.ROLE_USER, content=[pb.Block(tool_result=pb.ToolResult(call_id=id)) for id in ids]
    )


def reply_with(*blocks):
    return pb.Message(role=pb.ROLE_ASSISTANT, content=blocks)


def use(id, **fields):
    return pb.Block(tool_use=pb.ToolUse(id=id, name="get", input_json="{}"), **fields)


def extras(data):
    return pb.ProviderExtras(family=f"{CHAT}:test", data_json=json.dumps(data))


@every_vendor
async def test_an_agent_takes_two_turns_with_tools(vendor, host, client):
    async def get(n: int) -> int:
        return n

    with VendorMock(vendor()) as server:
        await host(Agent("a", server.model(CHAT, max_tokens=99), tools=[tool(get)]))
        task_id = await client.create("a")
        for answer in ("First.", "Second."):
            server.script(
                [Think(THOUGHT), Call("get", '{"n":1}'), Call("get", '{"n":2}')], [Think(THOUGHT), answer]
            )
            await client.send(task_id, "Get two")
            assert (await client.wait(task_id)).answer == answer
    # Each refusal is met once, and then remembered.
    assert len(server.refusals) == {vendors.Mistral: 1, vendors.Groq: 2}.get(vendor, 0)
    last = server.requests[-1].body
    assert [message["content"] for message in last["messages"] if message["role"] == "tool"] == ["1", "2"] * 2
    assert last["max_tokens"] == 99
    hidden = vendor in (vendors.Gemini, vendors.Groq)
    assert [THOUGHT in to_json(reply) for reply in replies(last)] == [not hidden] * 3
    log = await client.events(task_id)
    stored = [str(r.event) for r in log if r.event.HasField("model_replied")]
    assert [text.count("Let me think") for text in stored] == [vendor is not vendors.Gemini] * 4
    [used] = (await client.usage(task_id)).models
    assert (used.usage.output, used.usage.estimated) == (80, 0)


@every_vendor
async def test_a_conversation_that_another_model_began_is_accepted(vendor, ask):
    history = HI, reply_with(use("toolu_01"), use("call:2")), results("toolu_01", "call:2"), HI
    with VendorMock(vendor()) as server:
        server.script("One.", "Two.")
        model = server.model(CHAT)
        await ask(model, *history, tools=TOOLS)
        refusals = len(server.refusals)
        assert text_of((await ask(model, *history, tools=TOOLS)).message.content) == "Two."
    assert len(server.refusals) == refusals


async def echo_of(deltas, ask, id="test"):
    """The assistant's message that is sent after a reply made of these deltas."""
    with VendorMock(vendors.Vendor()) as server:
        server.script(Raw([*(chunk(**delta) for delta in deltas), chunk("stop")]), "Fine.")
        message = (await ask(server.model(CHAT))).message
        ids = [block.tool_use.id for block in message.content if block.HasField("tool_use")]
        await ask(server.model(CHAT, id), HI, message, results(*ids), tools=TOOLS)
    return replies(server.requests[-1].body)[0]


async def test_unknown_fields_are_merged_and_return_to_that_model_alone(ask):
    head = {"index": 0, "id": "functions.get:0", "function": {"name": "get", "arguments": "{", "hint": "h"}}
    deltas = [
        {"reasoning": "ha", "mode": "deep", "proof": {"a": "12"}, "notes": [{"url": "a"}], "none": None},
        {"reasoning": "ha", "mode": "deep", "proof": {"a": "34", "n": 2**60}, "notes": [{"url": "b"}]},
        {"content": [{"type": "text", "text": "Yes", "seal": "s"}], "tool_calls": [head | {"x": {"a": 1}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": "}"}, "x": {"b": 2}}]},
    ]
    function = {"name": "get", "arguments": "{}", "hint": "h"}
    assert await echo_of(deltas, ask) == {
        "role": "assistant",
        "content": [{"type": "text", "text": "Yes", "seal": "s"}],
        "reasoning": "haha",
        "mode": "deep",
        "proof": {"a": "1234", "n": 2**60},
        "notes": [{"url": "a"}, {"url": "b"}],
        "tool_calls": [
            {"id": "functions.get:0", "type": "function", "function": function, "x": {"a": 1, "b": 2}}
        ],
    }
    other = await echo_of(deltas, ask, "other")
    assert (other.keys(), other["content"]) == ({"role", "content", "tool_calls"}, "Yes")
    assert other["tool_calls"][0].keys() == {"id", "type", "function"}


async def test_items_that_share_an_index_stay_apart(ask):
    text, sealed = {"type": "text", "index": 0}, {"type": "sealed", "index": 0}
    fragments = [text | f for f in ({"text": "a"}, {"text": "a"}, {"signature": "1"}, {"text": "b"})]
    whole = [sealed | {"data": "x"}, sealed | {"data": "y"}]
    deltas = [{"reasoning": f.get("text"), "details": [f]} for f in fragments + whole]
    merged = [text | {"text": "aa", "signature": "1"}, text | {"text": "b"}, *whole]
    assert (await echo_of([*deltas, {"content": "Yes"}], ask))["details"] == merged


async def test_content_parts_are_shown_live_and_sent_back_whole(ask):
    mistral = vendors.Mistral()
    echoed = await echo_of(mistral.thinking(THOUGHT) + mistral.text("It is so."), ask)
    assert (ask.thinking, ask.text) == (THOUGHT, "It is so.Fine.")
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}
    assert echoed["content"] == [thinking, {"type": "text", "text": "It is so."}]


async def test_extras_that_an_earlier_release_stored_are_sent_back(provider, ask):
    thinking = pb.Thinking(text="Hm.", family=f"{CHAT}:test")
    old = pb.Block(thinking=thinking, extras=extras({"field": "reasoning_content"}))
    provider.script("Fine.")
    signed = use("a", extras=extras({"extra_content": {"proof": "p"}}))
    await ask(provider.model(CHAT), HI, reply_with(old, signed), results("a"), tools=TOOLS)
    [sent] = replies(provider.requests[0].body)
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == ("Hm.", {"proof": "p"})


async def test_one_conversations_damaged_extras_cost_no_other_its_own(ask):
    damaged = use("a", extras=extras({"extra_content": {"google": {"thought_signature": "damaged"}}}))
    with VendorMock(vendors.Gemini()) as server:
        model = server.model(CHAT)
        server.script(Call("get", id="b"), "Fine.")
        reply = await ask(model, HI, reply_with(damaged), results("a"), tools=TOOLS)
        await ask(model, HI, reply.message, results("b"), tools=TOOLS)
    assert "skip" not in to_json(calls(server.requests[-1].body))


async def test_a_refusal_that_no_other_form_cures_is_reported(provider, ask):
    provider.script(*[Status(400, "Unknown field: stream_options")] * 3)
    with pytest.raises(ModelError, match="Unknown field"):
        await ask(provider.model(CHAT))
    assert ["stream_options" in request.body for request in provider.requests] == [True, False]


async def test_the_refusal_that_is_reported_is_not_one_that_dropping_extras_caused(provider, ask):
    signed = use("a", extras=extras({"extra_content": {"proof": "p"}}))
    provider.script(Status(400, "The temperature is too high"), Status(400, "A proof is missing"))
    with pytest.raises(ModelError, match="temperature"):
        await ask(provider.model(CHAT), HI, reply_with(signed), results("a"), tools=TOOLS)
    assert len(provider.requests) == 2


async def test_the_limit_is_renamed_for_a_server_that_asks(provider, ask):
    provider.script(
        Status(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."), "A", "B"
    )
    for id in ("deployment", "gpt-5.5"):
        await ask(provider.model(CHAT, id, max_tokens=9))
    assert [request.body.get("max_completion_tokens") for request in provider.requests] == [None, 9, 9]


async def test_done_completes_a_reply_that_has_no_finish_reason(provider, ask):
    provider.script(Raw([chunk(content="Whole."), "[DONE]"]), Raw([chunk(content="Hal")]))
    assert (await ask(provider.model(CHAT))).stop_reason == pb.STOP_REASON_END_TURN
    with pytest.raises(ModelError, match="ended before") as raised:
        await ask(provider.model(CHAT))
    assert raised.value.fault == "transient"


@pytest.mark.parametrize("tells_window", [True, False])
async def test_a_reply_to_a_request_that_ollama_cut_is_an_overflow(ask, tells_window):
    with VendorMock(vendors.Ollama(tells_window=tells_window), lambda _: "Yes.") as server:
        model, long = server.model(CHAT), text_message("word " * 2500)
        await ask(model, long)
        assert (model.context_window == 4096) == tells_window
        with pytest.raises(ModelError, match="OLLAMA_CONTEXT_LENGTH") as raised:
            await ask(model, *[long, reply_with(pb.Block(text="Yes."))] * 2, long)
    assert raised.value.fault == "overflow"


async def test_a_conversation_is_compacted_before_ollama_would_cut_it(host, client):
    with VendorMock(ollama := vendors.Ollama(), lambda _: "Yes.") as server:
        await host(Agent("a", server.model(CHAT)))
        task_id = await client.create("a")
        for _ in range(7):
            await client.send(task_id, "word " * 600)
            assert (await client.wait(task_id)).answer == "Yes."
    assert not any(ollama.cut) and "was summarized" in server.requests[-1].text
