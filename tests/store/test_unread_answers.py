"""A call does not start past an answer that its runner has yet to read."""

from noeta_client import v1 as pb
from tests.support.stores import asking


def started(call_id):
    return pb.Event(tool_started={"call": {"id": call_id, "name": "pay", "input_json": "{}"}})


async def test_only_the_answered_call_is_held_back_until_its_answer_is_read(user, worker):
    task = await user.create()
    await (await worker.one()).append(asking("c1", "c2"))
    await user.post(task, answer={"request_id": "c1", "decision": pb.DECISION_ALLOW, "always": True})
    held = await worker.one()
    await user.post(task, answer={"request_id": "c2", "decision": pb.DECISION_EDIT, "arguments_json": "{}"})
    assert not (await held.append(started("c1"))).withheld
    assert (await held.append(started("c2"), take=False)).withheld == pb.WITHHELD_UNREAD
    assert not (await held.append(started("c2"))).withheld
