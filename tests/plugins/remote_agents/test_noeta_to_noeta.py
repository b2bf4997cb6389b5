"""A parent on one store calls an agent that another store serves over A2A."""

import json
from contextlib import aclosing

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Questions
from noeta_server.testing import stack
from tests.support.remote_agents import lead_of, said
from tests.support.waiting import asked

pytestmark = pytest.mark.long

HOW = {"id": "how", "question": "Card or voucher?", "options": [{"label": "card"}, {"label": "voucher"}]}


@pytest.fixture
async def refunds(host):
    made = []

    @tool(approval=True)
    def refund(cents: int) -> str:
        """Refund an order."""
        made.append(cents)
        return "Refunded."

    script = [call("ask_user", questions=[HOW]), call("refund", cents=900), '{"cents": 900}']
    await host(Agent("billing", ScriptedModel(script), tools=[refund], plugins=[Questions()]))
    return made


@pytest.fixture
async def caller(web, server, refunds):
    async def start(transport="jsonrpc"):
        origins = [f"http://{server.address}"]
        return stack(
            lead_of(f"{web.url}/a2a/billing", token=server.token, transport=transport, origins=origins)
        )

    return start


async def until_the_approval(near):
    task_id = await near.create("lead", "go")
    [question] = await asked(near, task_id)
    assert json.loads(question.detail_json)["questions"][0]["options"][1]["label"] == "voucher"
    await near.answer(
        question.task_id, question.request_id, data={"answers": {"how": {"selected": ["card"]}}}
    )
    [approval] = await asked(near, task_id)
    assert (approval.on, approval.prompt) == (pb.WAIT_ON_APPROVAL, "Allow refund?")
    assert json.loads(approval.input_json) == {"tool": "refund", "arguments": {"cents": 900}}
    return task_id, approval


@pytest.mark.parametrize(
    ("transport", "decision", "answer", "made"),
    [
        ("grpc", "allow", '{"cents": 900}', [900]),
        ("jsonrpc", "deny", "There is no answer, because a call was denied: refund", []),
    ],
)
async def test_a_person_at_the_caller_decides(caller, refunds, client, transport, decision, answer, made):
    async with await caller(transport) as near:
        task_id, approval = await until_the_approval(near)
        assert not refunds
        await near.answer(approval.task_id, approval.request_id, decision)
        assert said(await near.wait(task_id)) == answer
    assert refunds == made and len(await client.tasks()) == 1


async def test_a_request_that_is_settled_at_the_far_end_is_withdrawn(caller, refunds, client):
    async with await caller() as near:
        task_id, approval = await until_the_approval(near)
        [there] = await client.pending()
        await client.answer(there.task_id, there.request_id, "allow")
        await client.wait(there.task_id)
        await near.advance(60)
        async with aclosing(near.watch(approval.task_id)) as log:
            assert [each async for each in log][-1].event.task_ended.status == pb.TASK_STATUS_DONE
        assert said(await near.wait(task_id)) == '{"cents": 900}'
        assert not await near.pending()
    assert refunds == [900]
