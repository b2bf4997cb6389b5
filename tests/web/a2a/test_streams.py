"""A stream lets its reader rebuild the answer, wherever it joins."""

import pytest
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import UnsupportedOperationError

from noeta_client import v1 as pb
from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call
from tests.support.a2a_messages import OVER_BOTH, answer, message, rebuilt, requests, send, state
from tests.support.agents import Dictating, Gate, Stalling

pytestmark = OVER_BOTH


@tool(approval=True)
def pay(amount: int) -> str:
    return "paid"


def subscribe(peer, task):
    return peer.subscribe(a2a.SubscribeToTaskRequest(id=task.id))


def says(text):
    return lambda task: len(answer(task)) >= len(text)


async def test_a_later_reply_replaces_an_earlier_one(host, connect):
    gate = Gate()
    script = [[pb.Block(text="Let me look."), call("hold")], "Found it."]
    await host(Agent("a", ScriptedModel(script), tools=[gate.tool]))
    peer = await connect("a")
    updates = peer.send_message(message("Look"))
    task = (await anext(updates)).task
    assert state(task) == "submitted"
    await rebuilt(updates, task, until=says("Let me look."))
    assert (state(task), answer(task)) == ("working", "Let me look.")
    late = subscribe(peer, task)
    joined = await rebuilt(late, until=says("Let me look."))
    gate.open()
    assert answer(await rebuilt(late, joined)) == "Found it."
    *chunks, last = [each async for each in updates]
    assert [each.artifact_update.last_chunk for each in chunks] == [False] * (len(chunks) - 1) + [True]
    assert not chunks[0].artifact_update.append
    assert "".join(each.artifact_update.artifact.parts[0].text for each in chunks) == "Found it."
    assert state(last.status_update) == "completed"
    with pytest.raises(UnsupportedOperationError):
        await anext(subscribe(peer, task))


async def test_a_subscriber_who_joins_half_way_gets_the_text_once(host, connect):
    model = Dictating()
    await host(Agent("a", model))
    peer = await connect("a")
    updates = peer.send_message(message("Tell"))
    task = (await anext(updates)).task
    await model.say("Once 🙂")
    await rebuilt(updates, task, until=says("Once 🙂"))
    late = subscribe(peer, task)
    joined = await rebuilt(late, until=says("Once 🙂"))
    await model.say(" upon")
    await rebuilt(late, joined, until=says("Once 🙂 upon"))
    await peer.cancel_task(a2a.CancelTaskRequest(id=task.id))
    for each in (await rebuilt(updates, task), await rebuilt(late, joined)):
        assert (state(each), answer(each)) == ("canceled", "Once 🙂 upon")


@pytest.mark.long
@pytest.mark.parametrize("store_settings", [{"lease_s": 1}])
async def test_a_new_try_after_a_crash_replaces_the_text(deploy, connect):
    agent = Agent("a", Stalling())
    await deploy(agent)
    updates = (await connect("a")).send_message(message("Tell"))
    task = await rebuilt(updates, until=says("Once upon"))
    await deploy(agent)
    assert answer(await rebuilt(updates, task)) == "Done."


async def test_a_subscriber_stays_through_a_descendants_approvals(host, connect, client):
    clerk = Agent(
        "clerk", ScriptedModel([call("pay", amount=1), call("pay", amount=2), "Paid."]), tools=[pay]
    )
    script = [call("delegate", agent="clerk", task="Pay"), "All paid."]
    await host(Agent("boss", ScriptedModel(script), subagents=[clerk]))
    peer = await connect("boss")
    updates, task = subscribe(peer, await send(peer, "Pay")), None
    for amount in (1, 2):
        task = await rebuilt(updates, task, until=lambda task: state(task) == "input_required")
        assert requests(task)[0]["arguments"] == {"amount": amount}
        [asked] = await client.pending()
        await client.answer(asked.task_id, asked.request_id, "allow")
    await rebuilt(updates, task)
    assert (state(task), answer(task)) == ("completed", "All paid.")


async def test_a_stream_waits_behind_another_tasks_approval(host, connect):
    await host(Agent("a", ScriptedModel([call("pay", amount=1), "One.", "Two."]), tools=[pay]))
    peer = await connect("a")
    first = await send(peer, "1")
    updates = peer.send_message(message("2", context=first.context_id))
    task = await rebuilt(updates, until=lambda task: task.status.HasField("message"))
    assert state(task) == "submitted"
    assert answer(await send(peer, "yes", to=first)) == "One."
    assert answer(await rebuilt(updates, task)) == "Two."
