"""Tools and models take the same Retry as steps."""

import asyncio

import pytest

from noeta_client.content import text_of
from noeta_server import Agent, Retry, ToolError, tool
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.testing import stack
from tests.support.agents import results


def agent_with(errors, starts, **options):
    @tool(**options)
    async def send() -> str:
        starts.append(1)
        if errors and (error := errors.pop(0)):
            raise error
        if errors:
            await asyncio.Event().wait()
        return "sent"

    return Agent("a", ScriptedModel([call("send"), "Done."]), tools=[send])


@pytest.mark.parametrize(
    ("errors", "options", "words", "count"),
    [
        ([OSError("down")] * 2, {}, "sent", 3),
        ([OSError("down")] * 3, {}, "OSError: down", 3),
        ([ToolError("No such order.")], {}, "No such order.", 1),
        ([None, None], {"timeout": 0.01}, "outcome is unknown", 1),
        ([None, None], {"timeout": 0.01, "retry_safe": True}, "sent", 2),
    ],
)
async def test_a_tool_is_tried_again_and_gets_one_result(client, host, errors, options, words, count):
    await host(agent_with(list(errors), starts := [], retry=Retry(first_delay=0), **options))
    [finished] = results(await client.events((await client.run("a", "Go")).task_id))
    assert words in text_of(finished.result.content) and len(starts) == count


@pytest.mark.parametrize("failing", ["tool", "model"])
async def test_a_long_wait_holds_no_runner_and_is_resumed_from_the_log(failing):
    retry, tries = Retry(first_delay=600), []

    def reply(request):
        tries.append(1)
        if len(tries) == 1:
            raise ModelError("overloaded", "transient")
        return "Done."

    agent = (
        agent_with([OSError()], tries, retry=retry)
        if failing == "tool"
        else Agent("a", ScriptedModel(reply), retry=retry)
    )
    async with stack(agent) as client:
        task_id = await client.create("a", "Go")
        await client.advance(250)
        assert (await client.get(task_id)).runner_id == "" and len(tries) == 1
        assert ((await client.wait(task_id)).answer, len(tries)) == ("Done.", 2)
