"""Intents under a stop whose cancels have not all been delivered."""

import pytest

from noeta_client import v1 as pb
from noeta_server.store.txn.parts import PART_TASKS
from tests.support.stores import CALLED, child, ended, turn_over

WAITS = pb.Event(waiting={"on": pb.WAIT_ON_EXTERNAL})


def spawned(**background):
    children = [{"id": id, "background": flag} for id, flag in background.items()]
    return pb.Event(extension_recorded={"core": {"spawned": {"children": children}}})


async def claim_all(worker):
    return {held.id: held for held in await worker.claim(1000)}


@pytest.mark.parametrize("stop", ["cancel", "end"])
async def test_a_stop_withholds_the_intents_of_descendants_past_its_first_part(user, worker, stop):
    await user.create()
    root, last = await worker.one(), f"c{PART_TASKS}"
    await root.append(CALLED, children=[child(f"c{n}") for n in range(PART_TASKS + 1)])
    await (await claim_all(worker))[last].append(CALLED, children=[child("deep")])
    deep = await worker.one()
    await (user.post(root.id, cancel={}) if stop == "cancel" else root.append(ended(pb.TASK_STATUS_FAILED)))
    assert (await deep.append(CALLED)).withheld == pb.WITHHELD_CANCEL
    assert deep.unread[-1].body.HasField("cancel")


async def test_a_side_call_is_withheld_by_a_cancel(user, worker):
    task_id = await user.create()
    held = await worker.one()
    assert not (await held.append(side_call="m")).withheld
    await user.post(task_id, cancel={"turn_only": True})
    assert (await held.append(side_call="m")).withheld == pb.WITHHELD_CANCEL
    assert not (await held.append(side_call="m")).withheld


async def test_stopping_a_turn_spares_its_background_children(user, worker):
    await user.create()
    root = await worker.one()
    await root.append(spawned(front=False, back=True), children=[child("front"), child("back")])
    await root.append(WAITS)
    held = await claim_all(worker)
    await user.post(root.id, cancel={"turn_only": True})
    assert (await held["front"].append(CALLED)).withheld == pb.WITHHELD_CANCEL
    assert not (await held["back"].append(CALLED)).withheld


async def test_a_stop_between_turns_cancels_no_child(user, worker):
    await user.create()
    root = await worker.one()
    await root.append(spawned(front=False), children=[child("front")])
    await root.append(turn_over())
    front = await worker.one()
    await user.post(root.id, cancel={"turn_only": True})
    assert not (await front.append(CALLED)).withheld


async def test_only_a_forced_cancel_reaches_the_tasks_that_clean_up(user, worker):
    await user.create()
    root = await worker.one()
    await root.append(CALLED, children=[child(f"c{n}") for n in range(2 * PART_TASKS + 1)])
    await user.post(root.id, cancel={})
    await root.append()
    while (await root.append(CALLED, children=[child("sweeper")])).withheld:
        pass
    sweeper = (await claim_all(worker))["sweeper"]
    await user.post(root.id, cancel={})
    assert not (await sweeper.append(CALLED)).withheld
    await user.post(root.id, cancel={"force": True})
    assert (await sweeper.append(CALLED)).withheld == pb.WITHHELD_CANCEL
