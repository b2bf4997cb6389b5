"""Who may take a task from whom, and when."""

import time

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.store import open_store
from tests.support.stores import CALLED, LEASE, ME, User, Worker, replied, turn_over

HOUR = 3600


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


async def test_a_holders_own_poll_leaves_its_overdue_claims_alone(user, worker, clock):
    await user.create()
    held = await worker.one()
    await held.append(CALLED)
    clock.now += 100 * LEASE
    assert await worker.claim() == []
    assert (await held.append(turn_over("late"), results=[replied()])).last_seq == 5


async def test_an_old_list_of_leases_also_renews_the_claims_that_came_after_it(store, user, worker, clock):
    rival = await Worker(store, "r2").start()
    await user.create()
    (listed,) = await worker.claim(number=1)
    await user.create()
    (newer,) = await worker.claim(number=2)
    clock.now += 2 * LEASE
    assert not (await worker.renew(listed, listed_through=1)).lost
    assert await rival.claim() == []
    assert (await newer.append(CALLED)).held


async def test_a_claim_that_its_runner_has_dropped_comes_back_to_it(user, worker, clock):
    task_id = await user.create()
    await worker.one()
    await worker.renew(listed_through=1)
    assert await worker.claim() == []
    clock.now += LEASE
    await worker.renew(listed_through=2)
    assert (await worker.one()).lease == pb.Lease(task_id=task_id, epoch=2)


async def test_a_runner_that_replaces_a_dead_one_gets_its_tasks_at_once(store, user, worker):
    await user.create()
    held = await worker.one()
    heir = await Worker(store, "r2").start(replaces="r1")
    assert (await heir.one()).id == held.id
    assert (await worker.renew(held)).lost == [held.lease]
    assert [info.registration.runner.id for info in (await store.list_runners(ME)).runners] == ["r2"]


async def test_ready_tasks_run_in_order_after_the_clock_is_set_back(user, worker, clock):
    tasks = []
    for _ in range(3):
        tasks.append(await user.create())
        clock.now += 5
    clock.now -= HOUR
    tasks.append(await user.create())
    clock.now += 1
    assert [(await worker.claim(1))[0].id for _ in tasks] == tasks


async def test_a_dead_runners_lease_is_no_longer_for_the_clock_being_set_back(store, user, worker, clock):
    rival = await Worker(store, "r2").start()
    task_id = await user.create()
    await worker.one()
    clock.now -= HOUR
    assert await rival.claim() == []
    clock.now += 2 * LEASE
    assert (await rival.one()).id == task_id
    assert [info.alive for info in (await store.list_runners(ME)).runners] == [True, False]


async def test_ready_tasks_run_if_the_clock_was_set_back_while_the_store_was_down(db_url, clock):
    async with open_store(db_url, clock=clock) as store:
        await Worker(store).start()
        task_id = await User(store).create()
    clock.now -= HOUR
    async with open_store(db_url, clock=clock) as store:
        assert (await (await Worker(store, "r2").start()).one()).id == task_id


async def test_stores_on_postgresql_go_by_its_clock_and_not_their_own(postgres_url, monkeypatch):
    async with open_store(postgres_url) as first:
        worker = await Worker(first).start()
        true_time = time.time
        monkeypatch.setattr(time, "time", lambda: true_time() + HOUR)
        async with open_store(postgres_url) as ahead:
            task_id = await User(ahead).create()
            assert (await worker.one()).id == task_id
