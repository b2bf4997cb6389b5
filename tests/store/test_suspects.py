"""Telling the task that kills its runners from those that were only beside it."""

from noeta_client import v1 as pb
from tests.support.stores import CALLED, Worker, replied, turn_over

GROUP, ALONE = pb.ISOLATION_GROUP, pb.ISOLATION_ALONE


async def test_a_task_that_kills_runners_runs_apart_and_is_then_blocked(store, user, worker, clock):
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
    assert (await user.outcome(killer)).blocked.cause == pb.BLOCK_CAUSE_RESTART_LIMIT
    assert (await user.outcome(innocent)).answer == "ok"


async def test_deaths_during_a_model_call_make_no_suspects(user, worker):
    for _ in range(20):
        await user.create()
    for attempt in range(1, 7):
        claimed = await worker.claim()
        assert [held.claimed.isolation for held in claimed] == [0] * 20
        for held in claimed:
            await held.append(pb.Event(model_called={"model": "m", "attempt": attempt}))
        await worker.start()


async def test_a_model_call_that_always_kills_its_runner_is_blocked(store, user, worker, clock):
    task_id, attempt = await user.create(), 0
    while claimed := await worker.claim():
        attempt += 1
        await claimed[0].append(pb.Event(model_called={"model": "m", "attempt": attempt}))
        await worker.start()
    clock.now += 1
    await store.janitor.sweep()
    assert attempt == 12 and (await user.outcome(task_id)).blocked.cause == pb.BLOCK_CAUSE_RESTART_LIMIT


async def test_a_runner_that_isolates_suspects_is_given_them_together(store, user):
    worker = Worker(store, "r2")
    for _ in range(3):
        await user.create()
    for _ in range(2):
        await worker.start(isolates_suspects=True)
        assert [held.claimed.isolation for held in await worker.claim()] == [0] * 3
    await worker.start(isolates_suspects=True)
    cleared, *others = claimed = await worker.claim()
    assert [held.claimed.isolation for held in claimed] == [GROUP] * 3

    await cleared.append(results=[CALLED, replied()])
    await worker.release(cleared)
    for held in others:
        await worker.release(held, isolate=True)
    isolation = {held.id: held.claimed.isolation for held in await worker.claim()}
    assert isolation == {cleared.id: 0} | {held.id: ALONE for held in others}
