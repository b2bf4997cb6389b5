import pytest

from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import call
from tests.support.agents import Gate, Recording, crash, spoken
from tests.support.workflows import records


@pytest.mark.parametrize("on_edit", ["keep", "rerun"])
async def test_rerun_voids_steps_of_the_open_turn_only(client, host, on_edit):
    pay, look, send = Gate("pay"), Gate("look", read_only=True), Gate("send", approval=True)
    for gate in (pay, look, send):
        gate.open()
    script, tools = (
        [call("pay"), "Paid.", call("look"), call("send"), "Sent."],
        [pay.tool, look.tool, send.tool],
    )
    runner = await host(Agent("a", Recording(script), prompt="old", tools=tools, on_edit=on_edit))
    task_id = await client.create("a", "Pay")
    await client.wait(task_id)
    await client.send(task_id, "Now send")
    [request] = (await client.wait(task_id)).pending
    await crash(runner)
    await host(Agent("a", model := Recording(script), prompt="new", tools=tools, on_edit=on_edit))
    await client.answer(task_id, request.request_id, decision="allow")
    outcome = await client.wait(task_id)
    voided = records(await client.events(task_id), "steps_voided")
    if on_edit == "keep":
        assert (outcome.answer, model.requests[0].system, voided) == ("Sent.", "old", [])
    else:
        assert spoken(model.requests[0].messages) == ["Pay", "pay()", "-> pay finished", "Paid.", "Now send"]
        assert (model.requests[0].system, len(voided), pay.starts, send.starts) == ("new", 1, 1, 0)
    assert (await client.get(task_id)).status == pb.TASK_STATUS_WAITING
