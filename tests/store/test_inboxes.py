"""Posts, answers to requests, and what passes between parents and children."""

import asyncio

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB, TREE_DEPTH, TREE_SPAWNS, UNREAD_ITEMS
from tests.support.stores import CALLED, ME, asking, child, ended, finished, replied, say, turn_over

FOR_CHILDREN = pb.Event(waiting={"on": pb.WAIT_ON_CHILDREN})


async def test_a_key_posts_once_even_after_the_task_has_ended(user, worker):
    task_id = await user.create()
    first = await user.post(task_id, "k", message=say("more"))
    await (await worker.one()).append(ended())
    again = await user.post(task_id, "k", message=say("more"))
    assert (first.inbox_seq, first.repeat, again.inbox_seq, again.repeat) == (2, False, 2, True)
    with pytest.raises(errors.DedupeConflict):
        await user.post(task_id, "k", message=say("other"))
    with pytest.raises(errors.TaskEnded):
        await user.post(task_id, message=say("more"))
    assert (await user.post(task_id, cancel={})).inbox_seq == 0


@pytest.mark.long
async def test_a_full_inbox_takes_only_a_cancel(user):
    task_id = await user.create(None)
    await asyncio.gather(*(user.post(task_id, external={"name": "n"}) for _ in range(UNREAD_ITEMS)))
    with pytest.raises(errors.InboxFull):
        await user.post(task_id, message=say("one more"))
    assert (await user.post(task_id, cancel={})).inbox_seq == UNREAD_ITEMS + 1


async def test_large_items_arrive_a_response_at_a_time(user, worker):
    for _ in range(2):
        await user.post(await user.create("x" * 2 * MIB), message=say("y" * 2 * MIB))
    first, second = await worker.claim()
    assert [len(first.unread), len(second.unread), second.claimed.unread.last_seq] == [1, 0, 2]
    assert [item.seq for item in (await first.append()).unread.items] == [2]
    assert [item.seq for item in (await second.append()).unread.items] == [1]


async def test_each_kind_of_wrong_answer_has_its_own_error(user, worker):
    task_id = await user.create()
    await (await worker.one()).append(asking("a", "b", "c"))
    assert [each.request_id for each in (await user.outcome(task_id)).pending] == ["a", "b", "c"]
    for request_id, decision, error in [("z", 1, errors.RequestNotFound), ("a", 0, errors.InvalidRequest)]:
        with pytest.raises(error):
            await user.answer(task_id, request_id, decision)
    assert [(await user.answer(task_id, "a")).repeat for _ in range(2)] == [False, True]
    with pytest.raises(errors.AlreadyAnswered):
        await user.answer(task_id, "a", pb.DECISION_DENY)

    held = await worker.one()
    await held.append(CALLED, results=[finished("b")])
    with pytest.raises(errors.RequestClosed):
        await user.answer(task_id, "b")
    assert await user.outcome(task_id) is None
    await held.append(asking("a", "c", "z"))
    assert await user.pending() == ["c", "z"]
    assert not (await user.answer(task_id, "z")).repeat
    await (await worker.one()).append(ended())
    assert await user.pending() == []


async def test_an_answer_after_the_deadline_is_late(user, worker, clock):
    task_id = await user.create()
    held = await worker.one()
    await held.append(asking("a", deadline=clock.now + 5), keep_claim=True)
    clock.now += 5
    with pytest.raises(errors.RequestClosed):
        await user.answer(task_id, "a")
    denial = {"task_id": task_id, "body": {"answer": {"request_id": "a", "decision": pb.DECISION_DENY}}}
    assert [item.by for item in (await held.append(posts=[denial, denial])).unread.items] == ["deadline"]
    assert await user.pending() == []
    with pytest.raises(errors.RequestClosed):
        await user.answer(task_id, "a", pb.DECISION_DENY)


async def test_a_child_inherits_and_reports_its_end(user, worker):
    root = await user.create(config={"cwd": "src", "unattended": True, "model": "openai:m"})
    kid = child("kid", config={"unattended": False}, history_from=root)
    await (await worker.one()).append(FOR_CHILDREN, children=[kid])
    held = await worker.one()
    created = held.claimed.events[0].event.task_created
    assert created.config == pb.TaskConfig(cwd="src", unattended=False, one_shot=True)
    assert (created.parent_id, created.root_id, created.history_through) == (root, root, 2)
    await held.append(ended(answer="found"), results=[replied(output=2), finished("c"), replied(output=3)])
    assert (await worker.one()).unread[0].body.child_ended == pb.ChildEnded(
        child_id="kid",
        status=pb.TASK_STATUS_DONE,
        answer="found",
        last_usage={"output": 3},
        tool_calls=1,
        output_tokens=5,
    )


async def test_a_cancel_reaches_the_whole_tree(store, user, worker, clock):
    root = await user.create()
    for name in ("kid", "grandkid"):
        await (await worker.one()).append(FOR_CHILDREN, children=[child(name)])
    await user.post(root, cancel={})
    clock.now += 60
    await store.janitor.sweep()
    tree = (await store.list_tasks(ME, pb.ListTasksRequest(root_id=root))).tasks
    assert [task.status for task in tree] == [pb.TASK_STATUS_CANCELLED] * 3


async def test_a_refused_child_withholds_the_intent_and_its_siblings(user, worker):
    await user.create()
    held = await worker.one()
    many = [child(f"c{n}", by_model=True) for n in range(TREE_SPAWNS + 1)]
    for children in (many, [child("c0"), child("c1", "dusk")], [child("c0", history_from="none")]):
        assert (await held.append(FOR_CHILDREN, children=children)).withheld == pb.WITHHELD_CHILD_REFUSED
    with pytest.raises(errors.InvalidRequest, match="must be new"):
        await held.append(FOR_CHILDREN, children=[child(held.id)])
    for depth in range(TREE_DEPTH):
        assert not (await held.append(FOR_CHILDREN, children=[child(f"d{depth}")])).withheld
        held = await worker.one()
    assert "deep" in (await held.append(FOR_CHILDREN, children=[child("deeper")])).detail


async def test_a_descendants_request_is_its_ancestors_outcome(store, user, worker):
    root = await user.create()
    await (await worker.one()).append(FOR_CHILDREN, children=[child("a/%"), child("b")])
    asker, sibling = await worker.claim()
    await asker.append(FOR_CHILDREN, children=[child("leaf")])
    await sibling.append(FOR_CHILDREN, children=[child("idle", history_from=root)])
    with store.wakeups.follow(ME, root) as follower:
        assert await store.outcome(ME, root, follower) is None
        await (await worker.claim(1))[0].append(asking("q"))
        assert follower.changed.is_set()
        (request,) = (await store.outcome(ME, root, follower)).pending
    assert (request.task_id, request.root_id, request.input_json) == ("leaf", root, '{"n":1}')
    assert await user.pending("a/%") == await user.pending(root) == ["q"]
    assert await user.pending("b") == await user.pending(root, own_only=True) == []


async def test_open_requests_are_listed_by_page(store, user, worker):
    await user.create()
    await (await worker.one()).append(asking("a", "b", "c"))
    token = (await store.list_pending(ME, pb.ListPendingRequest(page_size=2))).next_page_token
    assert await user.pending(page_size=2) + await user.pending(page_token=token) == ["a", "b", "c"]


async def test_a_follower_is_handed_the_outcome_of_its_own_post(store, user, worker):
    task_id = await user.create()
    await (await worker.one()).append(turn_over("first"))
    with store.wakeups.follow(ME) as quiet, store.wakeups.follow(ME, task_id, events=True) as eager:
        await store.post(ME, pb.PostRequest(task_id=task_id, body={"message": say("again")}), quiet)
        held = await worker.one()
        eager.changed.clear()
        await held.append(CALLED)
        assert eager.changed.is_set() and not quiet.changed.is_set()
        assert await store.outcome(ME, task_id, quiet) is None
        await held.append(turn_over("second"))
        assert quiet.outcome.answer == "second"
        assert quiet.outcome == await user.outcome(task_id)
    assert not store.wakeups.followers


async def test_the_shared_poll_stirs_a_follower_that_heard_nothing(store, user):
    with store.wakeups.follow(ME, await user.create()) as follower:
        await store.janitor.poll()
        assert follower.changed.is_set()
        follower.changed.clear()
        await store.janitor.poll()
        assert not follower.changed.is_set()
