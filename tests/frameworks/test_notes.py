"""The model hears of a reviewer's edit, and the agent's own code gets the tool's bare result."""

import agents
import pydantic_ai
import pytest
from pydantic_ai.capabilities import AbstractCapability

from noeta_server.frameworks import durable
from tests.support.frameworks import said
from tests.support.frameworks.openai_agents import model_at
from tests.support.frameworks.pydantic_ai import model

pytestmark = pytest.mark.long


def pay(n: int) -> dict[str, int]:
    return {"paid": n}


def with_pydantic_ai(url, seen, asks):
    class Watch(AbstractCapability):
        async def after_tool_execute(self, ctx, *, result, **call):
            seen.append(result)
            return result

    tool = pydantic_ai.Tool(pay, requires_approval=asks)
    return pydantic_ai.Agent(model(url), tools=[tool], capabilities=[Watch()])


def with_openai_agents(url, seen, asks):
    class Watch(agents.AgentHooks):
        async def on_tool_end(self, context, agent, tool, result):
            seen.append(result)

    tool = agents.function_tool(pay, needs_approval=asks)
    return agents.Agent("desk", model=model_at(url), tools=[tool], hooks=Watch())


@pytest.mark.parametrize("asks", [True, False], ids=["its own approval", "ours"])
@pytest.mark.parametrize("make", [with_pydantic_ai, with_openai_agents])
async def test_an_edit_is_told_once_through_a_replay_and_a_later_turn(client, deploy, provider, make, asks):
    seen = []
    agent = make(f"{provider.url}/v1", seen, asks)
    options = {"name": "desk", "approval": [] if asks else ["pay"]}
    await deploy(durable(agent, **options))
    task = await client.create("desk", "pay:11 | pay:3")
    for edit in ({"arguments": {"n": 12}}, {}):
        [request] = (await client.wait(task)).pending
        await deploy(durable(agent, **options))
        await client.answer(task, request.request_id, "allow", **edit)
    await client.wait(task)
    await client.send(task, "Thanks")
    assert (await client.wait(task)).answer == "2: Thanks"

    _, first, replayed, later = (said(each, "tool") for each in provider.requests)
    result, note = first[0].split("\n\n")
    assert "paid" in result and "12" in note
    assert later == replayed and later[0] == first[0] and "\n" not in later[1]
    assert {each["paid"] for each in seen} == {12, 3}
