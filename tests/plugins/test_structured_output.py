import pytest

from noeta_client import InvalidRequest
from noeta_server import Agent, ToolOutput, tool
from noeta_server.models import ScriptedModel, call
from tests.support.agents import Recording, spoken

CONFIG = {"output_schema": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}}
VALID = '{"id": 9007199254740993, "n": 3}'


async def test_an_invalid_answer_is_sent_back_with_the_reason_and_a_fence_is_removed(client, host):
    model = Recording(["Sure!", '{"id": "7"}', f"```json\n{VALID}\n```"])
    await host(Agent("a", model))
    outcome = await client.run("a", "Go", config=CONFIG)
    assert (outcome.status, outcome.answer) == ("done", VALID)
    assert "$.id" in spoken(model.requests[-1].messages)[-1]


@pytest.mark.parametrize("reply", ["Sure!", call("finish")])
async def test_a_task_is_never_done_with_an_invalid_answer(client, host, reply):
    @tool
    async def finish() -> ToolOutput:
        return ToolOutput("ok", end_turn="not JSON")

    model = Recording(lambda request: reply)
    await host(Agent("a", model, tools=[finish]))
    outcome = await client.run("a", "Go", config=CONFIG)
    assert outcome.status == "failed" and outcome.error.startswith("invalid_output")
    assert len(model.requests) == 4


async def test_a_bad_schema_is_refused_and_a_reference_is_never_read(client, host, tmp_path):
    await host(Agent("a", ScriptedModel(lambda request: VALID)))
    with pytest.raises(InvalidRequest, match="not a JSON Schema"):
        await client.run("a", "Go", config={"output_schema": {"type": "whole number"}})
    (anything := tmp_path / "anything.json").write_text("{}")
    with pytest.raises(InvalidRequest, match="Retrieval is disabled"):
        await client.run("a", "Go", config={"output_schema": {"$ref": anything.as_uri()}})
