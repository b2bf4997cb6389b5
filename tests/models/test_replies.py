"""Streams become replies."""

import pytest

from noeta_client import v1 as pb
from noeta_server.models import ModelError
from tests.support.providers import Call, Raw, Reply, Think
from tests.support.providers.chat import chunk


def calls(response):
    uses = [block.tool_use for block in response.message.content if block.HasField("tool_use")]
    return [(use.id, use.name, use.input_json) for use in uses]


async def test_thinking_text_calls_and_usage_arrive_whole(provider, model, ask):
    exact = '{"id": 9007199254740993, "n": 3}'
    provider.script([Think("Let me see."), "Looking.", Call("get", exact, "a"), Call("get", "{}", "b")])
    response = await ask(model)
    thinking, text = response.message.content[:2]
    assert (thinking.thinking.text, text.text) == (ask.thinking, ask.text) == ("Let me see.", "Looking.")
    assert calls(response) == [("a", "get", exact), ("b", "get", "{}")]
    assert (response.stop_reason, response.model) == (pb.STOP_REASON_TOOL_USE, "test")
    assert response.usage == pb.Usage(uncached=10, cache_read=20, cache_write=5, output=7, reasoning=3)


async def test_split_pairs_are_joined_and_lone_halves_replaced(provider, model, ask):
    provider.script(["ab😀 \0 \ud83d.", Call("say", '{"text":"12😀\udc00"}', "a")])
    response = await ask(model)
    assert response.message.content[0].text == ask.text == "ab😀 \0 \ufffd."
    assert calls(response) == [("a", "say", '{"text":"12😀\ufffd"}')]


@pytest.mark.parametrize("arguments", ['{"to":"a","amount":12', ""])
async def test_cut_off_arguments_are_not_completed(provider, model, ask, arguments):
    provider.script(Reply([Call("pay", arguments, "a")], stop="length"))
    response = await ask(model)
    assert (response.stop_reason, calls(response)) == (pb.STOP_REASON_MAX_TOKENS, [("a", "pay", arguments)])


async def test_a_refusal_keeps_its_explanation(provider, model, ask):
    provider.script(Reply([], stop="refusal"))
    response = await ask(model)
    assert (response.stop_reason, response.stop_detail) == (pb.STOP_REASON_REFUSAL, "Not that.")


async def test_an_unknown_stop_reason_is_not_success(provider, model, ask):
    provider.script(Reply([Call("pay")], stop="something_new"))
    with pytest.raises(ModelError, match="something_new"):
        await ask(model)


def piece(id=None, name=None, arguments=None, **more):
    return chunk(tool_calls=[{"id": id, "function": {"name": name, "arguments": arguments}, **more}])


@pytest.mark.parametrize("index", [{}, {"index": 0}])
@pytest.mark.parametrize("ids", [("a", "b"), ("call_0", "call_0"), ("", "")])
@pytest.mark.parametrize("second", ["pay", "mail"])
async def test_chat_calls_that_share_an_index_stay_apart(provider, ask, index, ids, second):
    first = [piece(ids[0], "pay", '{"to":', **index), piece(arguments='{"n":1}}', **index)]
    then = [piece(ids[1], second, "", **index), piece(arguments='{"n":2}', **index)]
    provider.script(Raw([*first, *then, chunk("stop")]))
    response = await ask(provider.model("openai-chat"))
    assert [call[1:] for call in calls(response)] == [("pay", '{"to":{"n":1}}'), (second, '{"n":2}')]
    assert response.stop_reason == pb.STOP_REASON_TOOL_USE


async def test_chat_calls_may_interleave_and_repeat_their_names(provider, ask):
    parts = [(0, '{"n"'), (1, '{"n"'), (0, ":1}"), (1, ":2}"), (1, "")]
    provider.script(Raw([*(piece(f"c{i}", "pay", text, index=i) for i, text in parts), chunk("tool_calls")]))
    response = await ask(provider.model("openai-chat"))
    assert calls(response) == [("c0", "pay", '{"n":1}'), ("c1", "pay", '{"n":2}')]
