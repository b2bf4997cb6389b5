"""A run that goes on in a line of successors is one run to everyone else."""

import asyncio

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.store import open_store
from tests.support.stores import CALLED, ME, User, Worker, asking, child, ended, replied, turn_over

SIGNAL = {"name": "paid"}
FOR_CHILDREN = pb.Event(waiting={"on": pb.WAIT_ON_CHILDREN})
DAY = 86400


async def move_on(worker, times=1):
    for _ in range(times):
        await (await worker.one()).go_on()


async def claim_all(worker):
    return {held.id: held for held in await worker.claim()}


async def test_posts_to_any_id_reach_the_newest_and_a_resend_adds_nothing(user, worker):
    first = await user.create(config={"max_turns": 7})
    await user.post(first, "early", external=SIGNAL)
    await move_on(worker, 9)
    assert (await user.post(first, "late", external=SIGNAL)).task_id == f"{first}.9"
    await move_on(worker, 2)

    for key, taker in (("early", first), ("late", f"{first}.9")):
        repeat = await user.post(first, key, external=SIGNAL)
        assert (repeat.repeat, repeat.task_id) == (True, taker)
    with pytest.raises(errors.DedupeConflict):
        await user.post(first, "late", external={"name": "other"})
    with pytest.raises(errors.TaskNotFound):
        await user.post(f"{first}.12", external=SIGNAL)
    await user.post(f"{first}.2", cancel={})
    newest = await worker.one()
    assert newest.id == f"{first}.11"
    assert [item.body.WhichOneof("kind") for item in newest.unread] == ["message", "cancel"]
    assert newest.claimed.events[0].event.task_created.config.max_turns == 7
    assert (await user.get(f"{first}.9")).continued_as == f"{first}.10"
    assert await user.problems() == []


async def test_a_resent_answer_does_not_settle_a_later_request_of_the_same_id(user, worker):
    first = await user.create()
    await move_on(worker)
    await (await worker.one()).append(asking("pay"))
    assert await user.pending(first) == ["pay"]
    await user.answer(first, "pay")
    await move_on(worker)
    await (await worker.one()).append(asking("pay"))
    for named in (first, f"{first}.1"):
        assert (await user.answer(named, "pay")).repeat
    assert await user.pending(first) == ["pay"]
    assert not (await user.answer(f"{first}.2", "pay")).repeat


async def test_an_unread_item_withholds_the_successor_and_a_cancel_is_inherited(user, worker):
    first = await user.create()
    held = await worker.one()
    await user.post(first, cancel={})
    assert (await held.go_on()).withheld == pb.WITHHELD_CANCEL
    assert await worker.claim() == []
    await held.go_on()
    assert (await worker.one()).unread[-1].body.HasField("cancel")


async def test_a_successor_with_the_wrong_id_is_refused(user, worker):
    await user.create()
    held = await worker.one()
    wrong = pb.Event(task_ended={"status": pb.TASK_STATUS_DONE, "continued_as": "other.1"})
    with pytest.raises(errors.InvalidRequest, match=f"must be {held.id}.1"):
        await held.append(wrong, successor={})
    assert await user.kinds(held.id) == ["task_created"]


async def test_ids_that_only_look_like_a_line_are_not_one(user, worker):
    await user.create()
    await (await worker.one()).append(FOR_CHILDREN, children=[child("part"), child("part.1")])
    part = (await claim_all(worker))["part"]
    with pytest.raises(errors.InvalidRequest, match="is taken"):
        await part.go_on()
    await part.append(ended())
    with pytest.raises(errors.TaskEnded):
        await user.post("part", external=SIGNAL)


async def test_a_parent_hears_only_of_the_last_and_its_cancels_reach_the_newest(user, worker):
    await user.create()
    parent = await worker.one()
    await parent.append(children=[child("kid")])
    await move_on(worker, 2)
    await parent.append(FOR_CHILDREN, posts=[{"task_id": "kid", "body": {"cancel": {}}}])
    assert await user.problems() == []
    kid = await worker.one()
    assert kid.id == "kid.2" and kid.unread[-1].body.HasField("cancel")
    await kid.append(ended(pb.TASK_STATUS_CANCELLED))
    [told] = [item.body.child_ended for item in (await worker.one()).unread]
    assert (told.child_id, told.last_id, told.status) == ("kid", "kid.2", pb.TASK_STATUS_CANCELLED)
    assert await user.problems() == []


async def test_a_budget_counts_the_whole_line_even_what_is_spent_late(store, user, worker):
    first = await user.create(config={"budget": {"tokens": 50}})
    held = await worker.one()
    await held.append(results=[CALLED, replied(output=30)], children=[child("kid")])
    kid = await worker.one()
    await kid.append(CALLED)
    raised = pb.SetBudgetRequest(task_id=first, budget={"tokens": 100}, dedupe_key="raise")
    await store.set_budget(ME, raised)
    await held.append()
    await held.go_on()
    await kid.append(ended(pb.TASK_STATUS_CANCELLED), results=[replied(output=70)])
    await move_on(worker)

    newest = await worker.one()
    assert (await store.set_budget(ME, raised)).accepted.repeat
    assert "100 of 100 tokens" in (await newest.append(CALLED)).detail
    assert (await store.get_usage(ME, pb.GetUsageRequest(task_id=first))).tokens == 100
    await store.set_budget(ME, pb.SetBudgetRequest(task_id=first, budget={"tokens": 200}))
    assert not (await newest.append(CALLED)).withheld
    assert await user.problems() == []


async def test_the_run_is_found_after_retention_has_deleted_its_early_tasks(db_url, clock):
    async with open_store(db_url, clock=clock, retain_s=DAY) as store:
        user, worker = User(store), await Worker(store).start()
        first = await user.create(dedupe_key="forever")
        await move_on(worker, 3)
        await (await worker.one()).append(turn_over())
        clock.now += 2 * DAY
        await store.janitor.expire()
        listed = await store.list_tasks(ME, pb.ListTasksRequest())
        assert [task.id for task in listed.tasks] == [f"{first}.3"]

        assert await user.create(dedupe_key="forever") == first
        with pytest.raises(errors.DedupeConflict):
            await user.create("other words", dedupe_key="forever")
        for named in (first, f"{first}.1"):
            assert (await user.post(named, external=SIGNAL)).task_id == f"{first}.3"
        assert (await user.outcome(first)).continued_as == f"{first}.3"
        assert (await worker.one()).id == f"{first}.3" and await user.problems() == []


async def test_the_last_task_is_kept_for_as_long_as_an_earlier_one(db_url, clock):
    async with open_store(db_url, clock=clock, retain_s=DAY) as store:
        user, worker = User(store), await Worker(store).start()
        first = await user.create()
        await (await worker.one()).go_on(children=[child("slow")])
        held = await claim_all(worker)
        await held[f"{first}.1"].append(ended(pb.TASK_STATUS_FAILED))
        clock.now += 2 * DAY
        await store.janitor.expire()
        assert await store.newest_id(ME, first) == f"{first}.1"


async def test_a_line_is_deleted_whole_and_only_once_it_has_ended(store, user, worker):
    first = await user.create()
    await move_on(worker, 2)
    with pytest.raises(errors.TaskLive, match=f"{first}.2"):
        await store.delete_tree(ME, first)
    await (await worker.one()).append(ended())
    assert [await store.delete_tree(ME, f"{first}.1") for _ in range(2)] == [3, 0]


async def test_no_post_is_lost_or_doubled_while_another_store_moves_the_line_on(postgres_url):
    async with open_store(postgres_url) as one, open_store(postgres_url) as other:
        worker, user = await Worker(one).start(), User(other)
        first = await user.create()
        held, received = await worker.one(), []
        for key in map(str, range(20)):
            for _ in range(2):
                received += [item.body.external.name for item in held.unread]
                result, _ = await asyncio.gather(held.go_on(), user.post(first, key, external={"name": key}))
                held = held if result.withheld else await worker.one()
        received += [item.body.external.name for item in held.unread]
        assert [name for name in received if name] == list(map(str, range(20)))
        assert await user.problems() == []
