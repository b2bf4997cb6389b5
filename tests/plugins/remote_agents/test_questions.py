"""What a remote task asks goes to a person, and the answer goes back once."""

import pytest
from starlette.responses import Response

from noeta_client import v1 as pb
from noeta_server.testing import stack
from tests.support.remote_agents import in_words, lead_of, said
from tests.support.servers.a2a_agent import echo, text
from tests.support.waiting import asked

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def asks_twice(remote):
    async def work(task, message):
        if len(remote.messages) > 2:
            return await echo(task, message)
        return await task.requires_input(task.new_agent_message(text("Are you sure?")))

    remote.work = work


@pytest.mark.parametrize("reply_lost", [False, True])
async def test_each_answer_goes_once_to_the_same_task(remote, reply_lost):
    async def lose(method, forward):
        if method != "SendMessage":
            return None
        await forward(reply=False)
        return Response(status_code=502)

    remote.intercept = lose if reply_lost else None
    async with stack(lead_of(remote.url)) as client:
        task_id = await client.create("lead", "go")
        for words in ("Yes", "Quite"):
            [request] = await asked(client, task_id)
            assert (request.on, request.agent, request.prompt) == (
                pb.WAIT_ON_QUESTION,
                "billing",
                "Are you sure?",
            )
            assert "Are you sure?" in str(await client.explain(task_id))
            assert await client.timeline(request.task_id)
            await client.answer(request.task_id, request.request_id, data=in_words(words))
        assert said(await client.wait(task_id)) == "Did: Quite"
        assert not [problem async for page in client.verify() for problem in page.problems]
    assert [each.parts[0].text for each in remote.messages] == ["Refund A-17", "Yes", "Quite"]
    assert len(set(remote.task_ids)) == 1


async def test_declining_cancels_the_remote_task(remote):
    async with stack(lead_of(remote.url)) as client:
        task_id = await client.create("lead", "go")
        [request] = await asked(client, task_id)
        await client.answer(request.task_id, request.request_id, "deny")
        assert "the user declined to answer: Are you sure?" in said(await client.wait(task_id))
    assert remote.cancelled.is_set() and len(remote.messages) == 1


async def test_an_unattended_task_asks_nobody(remote):
    async with stack(lead_of(remote.url)) as client:
        assert "needs_human" in said(await client.run("lead", "go", config={"unattended": True}))
    assert remote.cancelled.is_set()


async def test_cancelling_while_a_question_is_open_cancels_the_remote_task(remote):
    async with stack(lead_of(remote.url)) as client:
        task_id = await client.create("lead", "go")
        [request] = await asked(client, task_id)
        await client.cancel(task_id)
        assert (await client.wait(request.task_id)).status == "cancelled"
        assert not await client.pending()
    assert remote.cancelled.is_set()


async def test_an_answer_that_is_refused_is_asked_for_again(remote):
    async def refuse_once(method, forward):
        if method != "SendMessage":
            return None
        remote.intercept = None
        return Response(status_code=400)

    async with stack(lead_of(remote.url)) as client:
        task_id = await client.create("lead", "go")
        [first] = await asked(client, task_id)
        remote.intercept = refuse_once
        await client.answer(first.task_id, first.request_id, data=in_words("Yes"))
        [second] = await asked(client, task_id)
        assert second.request_id != first.request_id and len(remote.messages) == 1
        assert "did not take the answer" in str(await client.events(first.task_id))
