import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server.models import ModelError, ScriptedModel, call


async def test_a_list_is_followed_by_the_count_of_replies(ask):
    model = ScriptedModel(["First.", ["Looking.", call("get", name="x", id=9007199254740993)]])
    response = await ask(model, replies=1)
    assert response.message.content[1].tool_use.input_json == '{"name":"x","id":9007199254740993}'
    assert (response.stop_reason, ask.text) == (pb.STOP_REASON_TOOL_USE, "Looking.")


async def test_running_out_is_fatal_but_a_summary_needs_no_entry(ask):
    assert (await ask(ScriptedModel([]), purpose="summary")).message.content[0].text
    with pytest.raises(ModelError, match="ran out") as caught:
        await ask(ScriptedModel([]))
    assert caught.value.fault == "fatal"


async def test_a_function_sees_the_request(ask):
    async def later(request):
        return request.system

    for script in (later, lambda request: request.system):
        assert (await ask(ScriptedModel(script), system="Echo")).message.content[0].text == "Echo"


async def test_input_is_estimated_only_for_a_model_with_a_window(ask):
    long = text_message("word" * 1000)
    assert (await ask(ScriptedModel(["a"]), long)).usage.uncached == 0
    assert 1000 <= (await ask(ScriptedModel(["a"], context_window=9), long)).usage.uncached < 1100
