"""Claims and hand-backs, and the tasks that the store ends by itself."""

import asyncio

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.store.db.statements import insert_into
from noeta_server.store.db.tables import refusals
from noeta_server.store.dispatch import runners
from tests.support.stores import CALLED, LEASE, ME, Worker, replied, turn_over


async def test_claims_are_oldest_first_and_only_for_the_runners_agents_and_queues(store, user, worker, clock):
    await Worker(store, "r2", agents=["other"]).start()
    await user.create(agent="other"), await user.create(queue="gpu"), await user.create(None)
    ids = []
    for _ in range(3):
        ids.append(await user.create())
        clock.now += 1
    assert [held.id for held in await worker.claim(2) + await worker.claim()] == ids


async def test_a_waiting_claim_is_served_by_the_commit_that_makes_work(user, worker):
    assert await worker.claim(wait=0.01) == []
    waiting = asyncio.create_task(worker.claim(wait=20))
    await asyncio.sleep(0)
    task_id = await user.create()
    assert (await user.get(task_id)).runner_id == "r1"
    assert [held.id for held in await waiting] == [task_id]


async def test_a_repeated_claim_gets_the_same_tasks_and_an_older_one_nothing(user, worker):
    await user.create()
    (first,) = await worker.claim(number=2)
    await user.create()
    assert [held.claimed for held in await worker.claim(number=2)] == [first.claimed]
    assert await worker.claim(number=1) == []


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
async def test_of_two_waiting_claims_only_the_newer_gets_a_task(user, worker, order):
    claims = {number: asyncio.ensure_future(worker.claim(wait=20, number=number)) for number in order}
    await asyncio.sleep(0)
    task_id = await user.create()
    assert await claims[1] == []
    assert [held.id for held in await claims[2]] == [task_id]


async def test_a_timer_wakes_a_waiting_claim(user, worker, clock):
    task_id = await user.create()
    await (await worker.one()).append(turn_over(until=clock.now + 60))
    waiting = asyncio.create_task(worker.claim(wait=20))
    assert (await user.get(task_id)).wake_at == clock.now + 60
    assert not waiting.done()
    clock.now += 60
    assert [held.id for held in await waiting] == [task_id]


async def test_a_kept_claim_waits_and_hears_of_posts(store, user, worker):
    task_id = await user.create()
    held = await worker.one()
    assert (await held.append(turn_over("so far"), keep_claim=True)).held
    assert (await user.outcome(task_id)).answer == "so far"
    with store.wakeups.inbox_notices(ME, worker.identity) as notices:
        await user.post(task_id, external={"name": "poke"})
        assert notices.changed.is_set()
        expected = [pb.InboxWord(task_id=task_id, last_seq=2)]
        assert notices.take() == await store.unread_notices(ME, worker.identity) == expected
    assert await worker.claim() == []
    assert [item.seq for item in (await held.append()).unread.items] == [2]


async def test_a_task_is_not_offered_again_by_the_commit_that_hands_it_back(store, user, worker):
    tasks = {await user.create() for _ in range(50)}
    refused = await worker.claim()
    polling = asyncio.create_task(worker.claim(wait=20))
    await asyncio.gather(*(worker.release(held, "it needs the plugin gate") for held in refused))
    runnable = await user.create()
    assert [held.id for held in await polling] == [runnable]
    assert {held.id for held in await (await Worker(store, "r2").start()).claim()} == tasks


async def test_a_write_that_breaks_a_constraint_fails_alone(store, user, worker, monkeypatch):
    await user.create()
    held = await worker.one()
    release = runners.release

    def faulty(batch, namespace, request):
        batch.db.defer(
            insert_into(refusals), (batch.tasks.get(namespace, held.id).key, "r1", 1, b"the same key")
        )
        return release(batch, namespace, request)

    monkeypatch.setattr(runners, "release", faulty)
    before, failure, after = await asyncio.gather(
        user.create(), worker.release(held, "too old"), user.create(), return_exceptions=True
    )
    assert isinstance(failure, errors.Internal)
    assert {each.id for each in await worker.claim()} == {before, after}


async def test_a_faulty_statement_is_not_taken_for_an_outage(store, user, worker, monkeypatch):
    await user.create()
    monkeypatch.setattr(runners, "release", lambda batch, *_: batch.db.exec_driver_sql("SELECT missing"))
    with pytest.raises(errors.Internal):
        await worker.release(await worker.one())


async def test_a_refused_task_lives_on_once_another_runner_takes_it(store, user, worker, clock):
    task_id = await user.create()
    await worker.release(await worker.one(), "too old")
    await (await (await Worker(store, "r2").start()).one()).append(turn_over())
    clock.now += 601
    await store.janitor.sweep()
    assert (await user.get(task_id)).status == pb.TASK_STATUS_WAITING


async def test_a_cancelled_task_ends_without_a_runner_and_closes_its_calls(store, user, worker, clock):
    task_id = await user.create()
    held = await worker.one()
    await held.append(results=[CALLED, replied(calls=["c1"])])
    for name in "ab":
        await user.post(task_id, external={"name": name, "data_json": "1" * 2_000_000})
    await user.post(task_id, cancel={})
    await store.janitor.sweep()
    assert (await user.get(task_id)).runner_id == "r1"
    clock.now += 2 * LEASE
    await store.janitor.sweep()
    assert (await user.kinds(task_id))[4:] == ["input_taken", "input_taken", "tool_finished", "task_ended"]
    assert (await user.outcome(task_id)).status == pb.TASK_STATUS_CANCELLED
    with pytest.raises(errors.ClaimLost):
        await held.append(CALLED)
