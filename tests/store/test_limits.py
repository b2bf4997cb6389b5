"""Limits in the store: reserving and settling, the order of the line, pauses, and what crashes leave."""

import asyncio
import itertools

import pytest

from noeta_client import v1 as pb
from noeta_server.store import open_store
from tests.support.stores import CALLED, LEASE, ME, User, Worker, child, ended, turn_over

NUMBERS = itertools.count(1)


@pytest.fixture
async def worker(store):
    return await Worker(store).start(keeps_to_limits=True)


async def limit(store, **fields):
    return await store.set_limit(ME, pb.SetLimitRequest(**fields))


async def use(store):
    ((only,),) = [each.use for each in (await store.list_limits(ME)).limits]
    return only


async def ask(held, tokens=100, **fields):
    """Return the call's number if it may start. Otherwise leave the runner, as a real one would."""
    call = {"number": next(NUMBERS), "model": "m", "input_tokens": tokens, **fields}
    result = await held.append(CALLED, limits={"call": call})
    if not result.withheld:
        return call["number"]
    assert result.withheld == pb.WITHHELD_LIMIT
    if (await held.append(limits={"wait_for": "m"})).held:
        # It went to the head of the line and has its ticket already.
        assert not (await held.append(CALLED, limits={"call": call})).withheld
        return call["number"]
    return None


async def finish(held, number, **usage):
    await held.append(ended(), limits={"ended": [{"number": number, "usage": usage, "replied": True}]})


async def after(store, clock, seconds):
    clock.now += seconds
    await store.janitor.tend_limits()


async def test_tokens_are_reserved_settled_and_forgotten_after_a_minute(store, user, worker, clock):
    await limit(store, model="m", tpm=1000)
    for _ in range(4):
        await user.create()
    first, *rest = await worker.claim()
    assert (await first.append(CALLED)).withheld == pb.WITHHELD_NO_ESTIMATE
    number = await ask(first)
    # Nothing is known of the replies yet, so the first call has the allowance to itself.
    assert [await ask(each) for each in rest] == [None] * 3 and not await worker.claim()
    assert await use(store) == pb.LimitUse(tokens=1000, calls=1, running=1, waiting=3)

    await finish(first, number, uncached=100, output=200)
    for held in await worker.claim():
        await finish(held, await ask(held), uncached=100, output=200)
    assert await use(store) == pb.LimitUse(tokens=900, calls=3, waiting=1)
    await after(store, clock, 59)
    assert not await worker.claim() and not await user.problems()
    await after(store, clock, 2)
    assert await ask(await worker.one())


async def test_the_line_goes_by_priority_and_then_by_turns_among_trees(store, user, worker, clock):
    await limit(store, model="m", concurrency=1)
    await user.create()
    parent = await worker.one()
    await parent.append(children=[child(f"c{n}") for n in range(3)])
    number = await ask(parent)
    for held in await worker.claim():
        clock.now += 0.1
        await ask(held)
    findings = (await store.explain(ME, pb.ExplainRequest(task_id=parent.id))).findings
    assert [each.kind for each in findings].count(pb.FINDING_KIND_LIMIT) == 1
    late = []
    for priority in (0, 5):
        clock.now += 0.1
        late.append(await user.create(priority=priority))
        await ask(await worker.one())
    await parent.append(limits={"ended": [{"number": number}]})
    served = []
    for _ in range(5):
        await finish(held := await worker.one(), await ask(held))
        served.append(held.id)
    assert served == [late[1], "c0", "c1", late[0], "c2"]


async def test_a_dead_runner_s_call_is_freed_and_still_counts(store, user, worker, clock):
    await limit(store, model="m", concurrency=1, tpm=100_000)
    await user.create(), await user.create()
    dying, waiting = await worker.claim()
    assert await ask(dying, most_output_tokens=50) and not await ask(waiting)
    await after(store, clock, LEASE + 1)
    # Its 350 tokens count. Those kept for the next call, which has not started, are not yet use.
    assert await use(store) == pb.LimitUse(tokens=350, calls=1)
    other = await Worker(store, "r2").start(keeps_to_limits=True)
    started = {held.id: bool(await ask(held)) for held in await other.claim()}
    assert started == {waiting.id: True, dying.id: False}


@pytest.mark.parametrize("cap", [{"tpm": 4100}, {"rpm": 40}])
@pytest.mark.parametrize("priority", [0, 10])
async def test_a_backlog_is_paced_and_a_conversation_passes_it(store, user, worker, clock, cap, priority):
    async def serve():
        served = 0
        while claimed := await worker.claim():
            for held in claimed:
                if number := await ask(held, 50, most_output_tokens=50):
                    await finish(held, number, uncached=50, output=50)
                    served += 1
        return served

    await limit(store, model="m", **cap)
    await user.create()
    await (await worker.one()).append(children=[child(f"c{n}") for n in range(50)])
    served = await serve()
    assert served == 20
    for _ in range(4):
        await after(store, clock, 14.5)
        served += (step := await serve())
        assert 2 <= step <= 6
        if served < 33:
            await user.create(priority=priority)
            assert await serve() == 1
            served += 1
    assert 36 <= served <= 40


async def test_a_task_in_line_at_another_limit_counts_as_waiting_and_not_as_use(store, user, worker):
    await limit(store, model="m", per="tenant", tpm=100_000)
    await limit(store, model="m", concurrency=1)
    for name in "ab":
        await user.create(labels={"tenant": name})
        await ask(await worker.one())
    _, each = (await store.list_limits(ME)).limits
    assert each.waiting == 1 and each.use[0] == pb.LimitUse(value="b", waiting=1)


async def test_a_resent_entry_reserves_once(store, user, worker):
    await limit(store, model="m", rpm=5)
    await user.create()
    held = await worker.one()
    entry = held.entry(CALLED, limits={"call": {"number": 1, "model": "m"}})
    assert await held.send(entry) == await held.send(entry)
    assert await use(store) == pb.LimitUse(calls=1, running=1)


async def test_each_value_of_a_label_has_its_own_slots_and_a_cancel_does_not_wait(store, user, worker):
    await limit(store, agent="desk", per="tenant", concurrency=1)
    a1, a2, a3, b1 = [await user.create(labels={"tenant": name}) for name in "aaab"]
    held = {each.id: each for each in await worker.claim()}
    assert held.keys() == {a1, b1}
    (finding,) = (await store.explain(ME, pb.ExplainRequest(task_id=a3))).findings
    assert finding.kind == pb.FINDING_KIND_LIMIT and "'desk' for tenant=a (1 at once)" in finding.text

    await user.post(a2, cancel={})
    await (cancelled := await worker.one()).append(ended(pb.TASK_STATUS_CANCELLED))
    assert cancelled.id == a2 and not await worker.claim()
    await held[a1].append(turn_over())
    assert (await worker.one()).id == a3


async def test_a_pause_needs_no_limit_and_calls_come_back_gradually(store, user, worker, clock):
    for _ in range(11):
        await user.create()
    refused, spare, *rest = await worker.claim()
    await refused.append(ended(), limits={"pauses": [{"model": "m", "seconds": 5}]})
    call = {"number": 1, "model": "m", "has_fallback": True}
    assert (await spare.append(CALLED, limits={"call": call})).withheld == pb.WITHHELD_MODEL_PAUSED
    assert not any([await ask(held) for held in rest])
    await after(store, clock, 5)
    assert len(await worker.claim()) == 4
    await after(store, clock, 2)
    assert len(await worker.claim()) == 5
    await after(store, clock, 20)
    assert not (await spare.append(CALLED)).withheld


async def test_a_line_outlasts_the_store_and_is_let_go_when_its_limit_is_deleted(db_url, clock):
    async with open_store(db_url, clock=clock, lease_s=LEASE) as store:
        worker, user = await Worker(store).start(), User(store)
        await limit(store, agent="desk", concurrency=1)
        for _ in range(40):
            await user.create()
        await worker.one()
    async with open_store(db_url, clock=clock, lease_s=LEASE) as store:
        worker = await Worker(store, "r2").start()
        await User(store).create()
        assert not await worker.claim()
        assert await store.delete_limit(ME, pb.DeleteLimitRequest(agent="desk"))
        await after(store, clock, 0)
        assert len(await worker.claim()) == 40 and not (await store.list_limits(ME)).limits


async def test_two_stores_share_one_allowance(postgres_url, clock):
    async with open_store(postgres_url, clock=clock) as one, open_store(postgres_url, clock=clock) as two:
        workers = [await Worker(store, f"r{id(store)}").start(keeps_to_limits=True) for store in (one, two)]
        await limit(one, model="m", concurrency=3)
        await two.janitor.tend_limits()
        for _ in range(12):
            await User(one).create()
        held = [each for worker in workers for each in await worker.claim(6)]
        assert len(held) == 12 and sum(map(bool, await asyncio.gather(*map(ask, held)))) == 3
