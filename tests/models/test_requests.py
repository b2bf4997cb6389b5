"""Any conversation becomes a request that the provider accepts."""

import json

import msgspec
import pytest
from hypothesis import given, settings

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server.kernel.agent.request import ModelRequest, ToolSpec
from noeta_server.models import AnthropicModel, ModelError, OpenAIChatModel, OpenAIModel
from tests.support.histories import MOVES, play
from tests.support.providers import APIS, Call, Raw, Think, chat, messages, responses

TOOLS = (ToolSpec("get", "Get one.", '{"type":"object"}'),)
HI = text_message("Hi")
PNG = pb.Block(image=pb.Image(media_type="image/jpeg", data=b"\x89PNG\r\n\x1a\n"))


def said(role, *blocks):
    return pb.Message(role=role, content=[pb.Block(text=b) if isinstance(b, str) else b for b in blocks])


def user(*blocks):
    return said(pb.ROLE_USER, *blocks)


def assistant(*blocks):
    return said(pb.ROLE_ASSISTANT, *blocks)


def use(id, name="get", input="{}"):
    return pb.Block(tool_use=pb.ToolUse(id=id, name=name, input_json=input))


def result(id, *blocks, **fields):
    return pb.Block(tool_result=pb.ToolResult(call_id=id, content=user(*blocks).content, **fields))


def thought(**fields):
    return pb.Block(thinking=pb.Thinking(text="private", **fields))


def exchange(*results):
    return [HI, assistant(*(use(block.tool_result.call_id) for block in results)), user(*results)]


# Each conversation, and what the provider must still be told.
AWKWARD = {
    "same roles": ([HI, user("two"), assistant("three"), assistant("four"), HI], ["two", "three", "four"]),
    "assistant at both ends": ([assistant("first"), HI, assistant("last")], ["first", "last"]),
    "system": ([HI, assistant("a"), said(pb.ROLE_SYSTEM, "Be brief."), HI], ["Be brief."]),
    "text before a result": ([HI, assistant(use("a")), user("note", result("a", "out"))], ["note", "out"]),
    "blank": ([user(""), assistant(" \n"), user(), assistant("", "kept"), user(" ")], ["kept"]),
    "empty results": (exchange(result("a"), result("b", "", is_error=True)), ["no output"]),
    "only thinking": ([HI, assistant(thought(signature="s", family="anthropic")), HI], []),
    "foreign thinking": ([HI, assistant(thought(signature="s", family="other"), "kept"), HI], ["kept"]),
    "odd ids": (exchange(*(result(id, "out") for id in ("a.b:0", "a:b.0", "x" * 64))), ["out"]),
    "odd names": ([HI, assistant(use("a", ""), use("b", "é/x")), user(result("a"), result("b"))], []),
    "images": ([*exchange(result("a", PNG), result("b", "out")), user(PNG)], ["image/png", "iVBORw0KGgo="]),
    "not an image": ([user(pb.Block(image=pb.Image(media_type="image/png", data=b"<svg>")))], ["left out"]),
    "reference": (
        exchange(result("a", pb.Block(tool_reference=pb.ToolReference(tool_name="get")))),
        ["get is now available"],
    ),
    "exact numbers": (
        [HI, assistant(use("a", input='{"z":9007199254740993,"a":1.10}')), user(result("a", "\0"))],
        ["9007199254740993,", "1.10}", "\\u0000"],
    ),
}


@pytest.mark.parametrize("tools", [TOOLS, ()], ids=["tools", "no tools"])
async def test_awkward_conversations_are_accepted_and_lose_nothing(provider, model, ask, tools):
    for name, (conversation, expected) in AWKWARD.items():
        provider.script("Fine.")
        await ask(model, *conversation, tools=tools)
        sent = provider.requests[-1].text
        assert [text for text in expected if text not in sent] == [], name
        assert "private" not in sent, name


@settings(derandomize=True, max_examples=60, deadline=None)
@given(MOVES)
def test_every_history_that_the_kernel_builds_is_accepted(moves):
    for conversation in play(moves).requests:
        request = ModelRequest(messages=conversation, tools=TOOLS)
        for adapter, rules in ((AnthropicModel, messages), (OpenAIModel, responses), (OpenAIChatModel, chat)):
            rules.check(json.loads(msgspec.json.encode(adapter("test").encode(request))))


@pytest.mark.parametrize(
    "broken",
    [[HI, assistant(use("a")), HI], [user(result("a"))], exchange(result("a"), result("a"))],
    ids=["unanswered", "orphan", "duplicate"],
)
async def test_the_mock_refuses_calls_and_results_that_do_not_pair(provider, model, ask, broken):
    with pytest.raises(ModelError, match="HTTP 400"):
        await ask(model, *broken, tools=TOOLS)


async def test_forbidden_tool_names_are_mapped_both_ways(provider, model, ask):
    names = ["files.read", "files/read", "x" * 100]
    tools = tuple(ToolSpec(name, "", '{"anyOf":[{"required":["a"]}]}') for name in names)
    provider.script("Fine.")
    await ask(model, tools=tools)
    provider.script([Call(t.get("function", t)["name"]) for t in provider.requests[0].body["tools"]])
    assert [block.tool_use.name for block in (await ask(model, tools=tools)).message.content] == names


@pytest.mark.parametrize("reader", APIS)
async def test_thinking_goes_back_only_to_its_provider(provider, api, model, ask, reader):
    provider.script([Think("private"), "Looking.", Call("get", id="a")], "Done.")
    reply = await ask(model, tools=TOOLS)
    await ask(provider.model(reader), HI, reply.message, user(result("a")), tools=TOOLS)
    sent = provider.requests[-1].text
    assert ("private" in sent) == (reader == api)
    assert ("commentary" in sent) == (reader == api == "openai")


@pytest.mark.parametrize("api", ["anthropic", "openai"])
async def test_signed_thinking_returns_in_place_even_if_empty_and_unsigned_never(provider, model, ask):
    provider.script([Think("private", signed=False), "One.", Think(""), "Two."], "Done.")
    reply = await ask(model)
    await ask(model, HI, reply.message, HI)
    body = provider.requests[-1].body
    parts = body["input"][1:-1] if "input" in body else body["messages"][1]["content"]
    assert [part["type"] in ("thinking", "reasoning") for part in parts] == [False, True, False]


@pytest.mark.parametrize("api", ["anthropic", "openai"])
async def test_stale_thinking_is_its_own_fault_and_dropping_it_cures_it(provider, api, model, ask):
    provider.script([Think("Hm."), "One."], "Two.", "Summary.")
    reply, other = (await ask(model)).message, provider.model(api, "other")
    with pytest.raises(ModelError) as caught:
        await ask(other, HI, reply, HI)
    assert caught.value.fault == "thinking"
    await ask(other, HI, assistant(reply.content[1]), HI)
    await ask(other, HI, reply, HI, purpose="summary")


async def test_a_chat_calls_extras_return_to_that_model_alone(provider, ask):
    call = {"id": "a", "function": {"name": "get", "arguments": "{}"}, "extra_content": {"proof": "sealed"}}
    provider.script(Raw([chat.chunk("stop", tool_calls=[call])]), "One.", "Two.")
    reply = await ask(provider.model("openai-chat"), tools=TOOLS)
    for id in ("test", "other"):
        await ask(provider.model("openai-chat", id), HI, reply.message, user(result("a")), tools=TOOLS)
    assert ["sealed" in request.text for request in provider.requests[1:]] == [True, False]


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


ENFORCED = [
    record(a={"type": "array", "items": record(b={"type": ["string", "null"]})}),
    {"$ref": "#/$defs/A", "$defs": {"A": record(a={"type": "integer"})}},
]
ONLY_ASKED_FOR = [
    {"type": "array", "items": {"type": "string"}},
    {"type": "object"},
    record(a={"type": "integer", "minimum": 1}),
    record(a=True),
    {"$ref": "#/$defs/A", "$defs": {"A": record(next={"$ref": "#/$defs/A"})}},
]


async def test_an_output_schema_is_enforced_if_it_can_be_and_always_asked_for(provider, model, ask):
    for schema in ENFORCED + ONLY_ASKED_FOR:
        provider.script("{}")
        await ask(model, output_schema_json=json.dumps(schema))
        sent = provider.requests[-1].text
        assert ('"json_schema"' in sent) == (schema in ENFORCED), schema
        assert json.dumps(json.dumps(schema))[1:] in sent


async def test_effort_and_the_output_limit_are_sent(provider, api, ask):
    provider.script("Fine.")
    await ask(provider.model(api, max_tokens=777), effort="low")
    assert 'effort":"low"' in provider.requests[0].text and 'tokens":777' in provider.requests[0].text


async def test_anthropic_caches_the_prompt_and_the_last_two_requests(provider, ask):
    provider.script("Fine.")
    model = provider.model("anthropic", cache_ttl="1h", thinking=2000, max_tokens=500)
    response = await ask(model, HI, assistant("a"), HI, assistant("b"), HI, system="Be brief.")
    body = provider.requests[0].body
    assert body["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert [i for i, m in enumerate(body["messages"]) if "cache_control" in m["content"][-1]] == [2, 4]
    assert (body["thinking"]["budget_tokens"], body["max_tokens"], response.cache_ttl) == (2000, 2500, 3600)
