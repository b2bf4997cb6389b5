"""The order in which runners get tasks."""

import asyncio

import pytest

from noeta_client import v1 as pb
from noeta_server.store.dispatch.fairness import MOST_PASSES
from tests.support.stores import LEASE, Worker, child, ended, turn_over

WAITS = pb.Event(waiting={"on": pb.WAIT_ON_CHILDREN})


async def parents(user, worker, count, **fields):
    for _ in range(count):
        await user.create(**fields)
    return await worker.claim(count)


async def spawn(parent, name, size, **fields):
    await parent.append(WAITS, children=[child(f"{name}{n}", **fields) for n in range(size)])


async def singly(worker, count):
    return [held.id for _ in range(count) for held in await worker.claim(1)]


@pytest.mark.parametrize(("agent", "queue"), [("desk", "default"), ("other", "default"), ("other", "gpu")])
async def test_a_late_wave_alternates_with_one_that_is_under_way(store, user, clock, agent, queue):
    worker = await Worker(store, "r2", ["desk", "other"], ["default", "gpu"]).start()
    (first,), (second,) = await parents(user, worker, 1), await parents(user, worker, 1, queue=queue)
    await spawn(first, "a", 60)
    await worker.claim(30)
    clock.now += 1
    for window in "b", "b_":
        await second.append(WAITS, children=[child(f"{window}{n}", agent) for n in range(4)], keep_claim=True)

    order = await singly(worker, 7) + [held.id for held in await worker.claim(10)]
    assert "".join(each[0] for each in order) == "a" + "ab" * 8


async def test_a_wave_that_nobody_serves_gives_no_head_start_to_a_late_one(store, user, worker, clock):
    await Worker(store, "idle", ["other"]).start()
    stuck, first, second = await parents(user, worker, 3)
    await spawn(stuck, "x", 5, agent="other")
    await spawn(first, "a", 40)
    await worker.claim(20)
    clock.now += 1
    await spawn(second, "b", 20)
    assert [each[0] for each in await singly(worker, 5)] == list("aabab")


async def test_nothing_else_queues_behind_a_wave(store, user, worker, clock):
    talk, sleeper, parent = await parents(user, worker, 3)
    await talk.append(turn_over())
    await sleeper.append(turn_over(until=clock.now + 5))
    await spawn(parent, "a", 50)
    done, napping = await worker.claim(2)
    await (await Worker(store, "r2").start()).claim(1)

    await user.post(talk.id, message={"message": {"content": [{"text": "more"}]}})
    assert await singly(worker, 1) == [talk.id]
    one_shot = await user.create()
    assert await singly(worker, 1) == [one_shot]
    await done.append(ended())
    assert await singly(worker, 1) == [parent.id]
    await user.post("a40", cancel={})
    assert await singly(worker, 1) == ["a40"]
    await napping.append(turn_over(until=clock.now + 4))
    clock.now += 5
    assert await singly(worker, 2) == [sleeper.id, napping.id]
    assert await user.problems() == []
    # Small steps, because the store takes a jump of its clock for an outage and pauses takeovers.
    for _ in range(int(3 * LEASE)):
        clock.now += 1
        await worker.renew()
    assert "a2" in await singly(worker, 10)


async def test_a_turn_passes_a_flood_of_new_tasks_and_a_waves_due_timers(user, worker, clock):
    talk, parent = await parents(user, worker, 2)
    await talk.append(turn_over(until=clock.now + 2))
    await spawn(parent, "a", 40)
    await worker.send(*(held.entry(turn_over(until=clock.now + 1)) for held in await worker.claim()))
    await asyncio.gather(*(user.create() for _ in range(20)))
    clock.now += 2
    assert await singly(worker, 1) == [talk.id]
    assert await user.problems() == []


async def test_a_steady_flow_of_new_tasks_does_not_starve_a_wave(user, worker):
    await spawn(*await parents(user, worker, 1), "wave", 5)
    order = []
    for _ in range(2 * (MOST_PASSES + 1)):
        await user.create()
        order += await singly(worker, 1)
    assert [each for each in order if each.startswith("wave")] == ["wave0", "wave1"]


async def test_a_higher_priority_goes_first_whatever_its_kind(user, worker, clock):
    parent, sleeper = await parents(user, worker, 2, priority=5)
    await sleeper.append(turn_over(until=clock.now + 1))
    clock.now += 1
    lowest, plain, top = [await user.create(priority=each) for each in (-1000, 0, 1000)]
    own = [child("heir"), child("seven", priority=7), child("zero", priority=0)]
    await parent.append(WAITS, children=own)
    assert await singly(worker, 7) == [top, "seven", sleeper.id, "heir", plain, "zero", lowest]
    assert await user.problems() == []


async def test_successors_and_forks_inherit_a_priority(user, worker):
    (first,) = await parents(user, worker, 1, priority=3)
    await first.go_on()
    made = [(await worker.one()).id]
    made += [await user.create(history_from=first.id, **own) for own in ({}, {"priority": 0})]
    assert [(await user.get(each)).priority for each in made] == [3, 3, 0]


async def test_one_claim_fills_up_with_the_highest_priority(user, worker):
    await spawn(*await parents(user, worker, 1), "urgent", 5, priority=1)
    plain = [await user.create() for _ in range(3)]
    assert [held.id for held in await worker.claim(4)] == [f"urgent{n}" for n in range(4)]
    assert [held.id for held in await worker.claim(4)] == ["urgent4", *plain]


async def test_ancestors_and_cancels_do_not_queue_behind_a_more_urgent_wave(user, worker, clock):
    (root,) = await parents(user, worker, 1)
    deadline = pb.Event(waiting={"on": pb.WAIT_ON_CHILDREN, "until": clock.now + 1})
    await root.append(deadline, children=[child("middle")])
    await spawn(await worker.one(), "a", 20, priority=9)
    await (await worker.claim(1))[0].append(ended())
    assert await singly(worker, 1) == ["middle"]
    clock.now += 1
    assert await singly(worker, 1) == [root.id]
    unwanted = await user.create(priority=-5)
    await user.post(unwanted, cancel={})
    assert await singly(worker, 1) == [unwanted]
    assert (await user.get(root.id)).priority == 0
    assert await user.problems() == []


async def test_trees_take_turns_when_their_children_wake(user, worker, clock):
    first, second = await parents(user, worker, 2)
    for wakes_in, (parent, name, size) in enumerate([(first, "a", 30), (second, "b", 3)], 1):
        await spawn(parent, name, size)
        naps = (held.entry(turn_over(until=clock.now + wakes_in)) for held in await worker.claim())
        await worker.send(*naps)
    clock.now += 2
    assert "".join(each[0] for each in await singly(worker, 7)) == "abababa"
