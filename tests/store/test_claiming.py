"""Claims, leases and takeovers, and the tasks that the store ends by itself."""

import asyncio

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.store import open_store
from tests.support.stores import CALLED, LEASE, ME, User, Worker, replied, turn_over


async def test_claims_are_oldest_first_and_only_for_what_is_hosted(store, user, worker, clock):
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


async def test_a_lease_holds_until_it_is_taken_over(store, user, worker, clock):
    rival = await Worker(store, "r2").start()
    task_id = await user.create()
    held = await worker.one()
    clock.now += 3 * LEASE
    await user.post(task_id, cancel={"turn_only": True})
    renewed = await worker.renew(held)
    assert renewed == pb.RenewResponse(words=[{"task_id": task_id, "last_seq": 2, "cancel_seq": 2}])
    assert await rival.claim() == []
    clock.now += LEASE
    assert (await rival.one()).lease.epoch == 2
    assert (await worker.renew(held)).lost == [held.lease]
    with pytest.raises(errors.ClaimLost):
        await held.append(CALLED)


async def test_a_new_incarnation_voids_the_old_claims_at_once(store, user, worker):
    old = await Worker(store).start()
    await user.create()
    held = await old.one()
    await worker.start()
    for call in (held.append, old.claim):
        with pytest.raises(errors.ClaimLost):
            await call()
    assert (await worker.one()).id == held.id
    (info,) = (await store.list_runners(ME)).runners
    assert (info.registration.runner.incarnation, info.alive, info.claims) == (2, True, 1)


async def test_takeovers_pause_for_a_lease_after_a_restart(db_url, clock):
    async with open_store(db_url, clock=clock) as store:
        worker = await Worker(store).start()
        await User(store).create()
        await worker.one()
    clock.now += 100 * LEASE
    async with open_store(db_url, clock=clock) as store:
        rival = await Worker(store, "r2").start()
        assert await rival.claim() == []
        clock.now += LEASE
        assert len(await rival.claim()) == 1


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
    with store.wakeups.words(ME, worker.identity) as words:
        await user.post(task_id, external={"name": "poke"})
        assert words.stirred.is_set()
        expected = [pb.InboxWord(task_id=task_id, last_seq=2)]
        assert words.take() == await store.inbox_words(ME, worker.identity) == expected
    assert await worker.claim() == []
    assert [item.seq for item in (await held.append()).unread.items] == [2]


async def test_a_task_that_kills_runners_runs_apart_and_then_fails(store, user, worker, clock):
    killer, innocent = await user.create(), await user.create()
    sizes = []
    while claimed := await worker.claim():
        sizes.append(len(claimed))
        if [held.id for held in claimed] == [innocent]:
            await claimed[0].append(turn_over(), results=[replied()])
        else:
            assert await worker.claim() == []
            clock.now += 1
            await worker.start()
    assert sizes == [2, 2] + [1] * 6
    clock.now += 1
    await store.janitor.sweep()
    assert (await user.outcome(killer)).error.startswith("restart_limit")
    assert (await user.outcome(innocent)).answer == "ok"


async def test_a_refused_task_fails_after_ten_minutes_with_no_taker(store, user, worker, clock):
    task_id = await user.create()
    await worker.release(await worker.one(), "it needs the plugin gate")
    assert await worker.claim() == []
    clock.now += 599
    await store.janitor.sweep()
    assert await user.outcome(task_id) is None
    clock.now += 1
    await store.janitor.sweep()
    assert (await user.outcome(task_id)).error == "plugin_missing: it needs the plugin gate"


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
