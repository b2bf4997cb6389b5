"""Blocked tasks, and the cancels that a run cleans up after."""

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.store import open_store
from tests.support.stores import LEASE, ME, User, Worker, asking, blocked, child, ended, of_run

STARTED = of_run(run_started={"version": "v1"})
FOR_CHILDREN = pb.Event(waiting={"on": pb.WAIT_ON_CHILDREN})
SIGNAL = {"name": "paid"}


async def test_only_a_resume_wakes_a_blocked_task_and_its_items_stay_unread(user, worker):
    task_id = await user.create()
    held = await worker.one()
    await user.post(task_id, cancel={"turn_only": True})
    result = await held.append(blocked(), take=False, keep_claim=True)
    assert not result.withheld and not result.held
    await user.post(task_id, external=SIGNAL)
    await user.post(task_id, cancel={"turn_only": True})
    assert await worker.claim() == []
    outcome = await user.outcome(task_id)
    assert (outcome.status, outcome.blocked.task_id) == (pb.TASK_STATUS_WAITING, task_id)
    assert [each.name for each in outcome.blocked.conflicts] == ["pay"]
    assert (await user.get(task_id)).blocked.version == "v2"
    assert await user.problems() == []

    first = await user.post(task_id, "k", resume={"choice": pb.RESUME_CHOICE_REUSE})
    assert await user.outcome(task_id) is None and await user.problems() == []
    held = await worker.one()
    assert (len(held.unread), held.unread[-1].by) == (5, "admin")

    # The resume is still unread, and neither it nor a resend may wake the task again.
    await held.append(blocked(), take=False)
    again = await user.post(task_id, "k", resume={"choice": pb.RESUME_CHOICE_REUSE})
    assert (again.repeat, again.inbox_seq) == (True, first.inbox_seq)
    assert await worker.claim() == [] and await user.problems() == []


async def test_a_cancel_of_the_whole_task_withholds_a_block_and_wakes_one(user, worker):
    task_id = await user.create()
    held = await worker.one()
    await user.post(task_id, cancel={})
    await user.post(task_id, cancel={"turn_only": True})
    assert (await held.append(STARTED, blocked())).withheld == pb.WITHHELD_CANCEL

    await held.append(STARTED)
    await user.post(task_id, cancel={"turn_only": True})
    assert not (await held.append(blocked())).withheld
    assert await worker.claim() == []
    await user.post(task_id, cancel={})
    assert (await worker.one()).id == task_id and await user.problems() == []


async def test_resumes_that_do_not_fit_are_refused_and_change_nothing(user, worker):
    root = await user.create()
    await (await worker.one()).append(FOR_CHILDREN, children=[child("kid")])
    with pytest.raises(errors.NotBlocked, match="is ready, not blocked"):
        await user.post("kid", resume={})
    await (await worker.one()).append(blocked(pb.BLOCK_CAUSE_PLUGIN_ERROR))
    with pytest.raises(errors.NotBlocked, match="resume its descendant kid"):
        await user.post(root, resume={})
    with pytest.raises(errors.InvalidRequest, match="no conflict"):
        await user.post("kid", resume={"choice": pb.RESUME_CHOICE_RERUN})
    assert (await user.outcome(root)).blocked.task_id == "kid"
    assert await worker.claim() == []


async def test_a_started_run_waits_for_a_runner_to_clean_up_until_it_is_forced(store, user, worker, clock):
    run = await user.create()
    await (await worker.one()).append(FOR_CHILDREN, results=[STARTED], children=[child("inner")])
    await (await worker.one()).append(FOR_CHILDREN, results=[STARTED])
    unstarted = await user.create()
    clock.now += 2 * LEASE
    for task_id in (run, unstarted):
        await user.post(task_id, cancel={})
    await store.janitor.sweep()
    assert (await user.get(unstarted)).status == pb.TASK_STATUS_CANCELLED
    assert (await user.get(run)).status == pb.TASK_STATUS_READY

    await user.post(run, cancel={"force": True})
    await store.janitor.sweep()
    for task_id in (run, "inner"):
        ending = (await user.log(task_id))[-1].event.task_ended
        assert (ending.status, ending.forced) == (pb.TASK_STATUS_CANCELLED, True)
    assert await user.problems() == []


async def test_a_run_that_cleans_up_shows_its_new_requests_and_drops_its_old_ones(user, worker):
    run = await user.create()
    await (await worker.one()).append(asking("old"), results=[STARTED])
    await user.post(run, cancel={})
    await (await worker.one()).append(asking("undo"))
    assert [each.request_id for each in (await user.outcome(run)).pending] == ["undo"]
    assert await user.problems() == []


@pytest.mark.parametrize("forced_late", [False, True])
async def test_children_get_the_forced_cancel_of_their_parent(user, worker, forced_late):
    run = await user.create()
    held = await worker.one()
    await held.append(children=[child("inner")])
    ending = ended(pb.TASK_STATUS_CANCELLED)
    ending.task_ended.forced = not forced_late
    await held.append(ending)
    if forced_late:
        await user.post(run, cancel={"force": True})
    cancels = [item.body.cancel.force for item in (await worker.one()).unread[1:]]
    assert cancels == [False] * forced_late + [True]
    assert await user.problems() == []


async def test_a_follower_on_another_store_hears_that_a_descendant_is_blocked(postgres_url):
    async with open_store(postgres_url) as one, open_store(postgres_url) as other:
        worker = await Worker(one).start()
        root = await User(one).create()
        await (await worker.one()).append(FOR_CHILDREN, children=[child("kid")])
        with other.wakeups.follow(ME, root) as follower:
            await other.janitor.poll()
            assert await other.outcome(ME, root, follower) is None
            await (await worker.one()).append(blocked())
            await other.janitor.poll()
            assert (await other.outcome(ME, root, follower)).blocked.task_id == "kid"
