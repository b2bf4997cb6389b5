"""Where a task's time went, with the claims, losses and limits that only the store sees."""

import pytest

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.errors import TaskNotFound
from noeta_server.store import Caller
from noeta_server.store.tasks.records import pages, transitions
from tests.support.stores import CALLED, LEASE, ME, Worker, asking, ended, finished, replied, turn_over
from tests.support.timelines import seconds_by_kind, started


async def timeline(store, task_id, caller=ME, **fields):
    return await store.get_timeline(caller, pb.GetTimelineRequest(task_id=task_id, **fields))


async def seconds(store, task_id):
    return seconds_by_kind(await timeline(store, task_id))


async def test_a_life_with_a_queue_a_crash_parallel_calls_and_a_person(store, user, worker, clock, tmp_path):
    task_id = await user.create()
    clock.now += 30
    assert await seconds(store, task_id) == {"queue": 30}
    dying = await worker.one()
    clock.now += 1
    await dying.append(CALLED)
    clock.now += 4
    await worker.renew(dying)
    clock.now += LEASE - 1
    assert (await seconds(store, task_id))["model"] == 4 + LEASE - 1
    clock.now += 51
    so_far = {"queue": 30, "runner": 1, "model": 4, "outage": 60}
    assert await seconds(store, task_id) == so_far

    other = await Worker(store, "r2").start()
    held = await other.one()
    assert await seconds(store, task_id) == so_far
    await held.append(pb.Event(model_called={"model": "m", "attempt": 2}))
    clock.now += 2
    await held.append(*map(started, "abc"), results=[replied(calls="abcd")])
    for call_id in "bac":
        clock.now += 3
        await held.append(results=[finished(call_id)])
    await held.append(asking("d"))
    clock.now += 100
    await user.answer(task_id, "d")
    clock.now += 5
    held = await other.one()
    await held.append(results=[finished("d")], side_call="small")
    clock.now += 7
    await held.append(turn_over())
    clock.now += 1000
    await user.post(task_id, cancel={})
    await (await other.one()).append(ended(pb.TASK_STATUS_CANCELLED))
    clock.now += 50

    whole = await timeline(store, task_id, spans=100)
    assert seconds_by_kind(whole) == so_far | {
        "queue": 35,
        "model": 13,
        "tool": 9,
        "person": 100,
        "idle": 1000,
    }
    tools = [span for span in whole.spans if span.kind == pb.TIME_KIND_TOOL]
    assert [(span.ms, span.counted_ms) for span in tools] == [(6000, 6000), (3000, 0), (9000, 3000)]
    assert (await timeline(store, task_id, spans=2, through_span=3)).spans == whole.spans[1:3]
    assert not await user.problems()

    elsewhere = Caller("admin", "other")
    with pytest.raises(TaskNotFound):
        await timeline(store, task_id, elsewhere)
    lines = [codec.decode(codec.encode(each), pb.Recorded) for each in await user.log(task_id)]
    await store.import_lines(elsewhere, enumerate(lines, 1), "copy", tmp_path)
    assert await timeline(store, "copy", elsewhere, spans=100) == whole

    fork_id = await user.create(None, history_from=task_id, history_through=2)
    clock.now += 2
    assert await seconds(store, fork_id) == {"queue": 2}


async def test_a_restarted_runner_s_outage_lasts_until_the_takeover(store, user, worker, clock):
    task_id = await user.create()
    await (await worker.one()).append(started("a"), results=[CALLED, replied(calls="a")])
    clock.now += 3
    await worker.start()
    clock.now += 4
    await worker.one()
    clock.now += 1
    assert await seconds(store, task_id) == {"outage": 7, "runner": 1}


@pytest.mark.parametrize("leaves", [True, False], ids=["off its runner", "on its runner"])
async def test_time_in_line_for_a_limit_is_not_time_without_a_runner(store, user, worker, clock, leaves):
    await store.set_limit(ME, pb.SetLimitRequest(model="m", concurrency=1))
    await user.create(), await user.create()
    first, second = await worker.claim()
    call = {"call": {"number": 1, "model": "m", "input_tokens": 1}}
    await first.append(CALLED, limits=call)
    assert (await second.append(CALLED, limits=call)).withheld == pb.WITHHELD_LIMIT
    if leaves:
        await second.append(limits={"wait_for": "m"})
    clock.now += 5
    await first.append(ended(), limits={"ended": [{"number": 1}]})
    clock.now += 2
    if leaves:
        second = await worker.one()
    assert not (await second.append(CALLED, limits=call)).withheld
    assert await seconds(store, second.id) == ({"limit": 5, "queue": 2} if leaves else {"limit": 7})


async def test_a_task_that_is_handed_back_without_end_keeps_a_small_row(
    store, user, worker, clock, monkeypatch
):
    monkeypatch.setattr(transitions, "MOST_BYTES", 60)
    task_id = await user.create()
    for _ in range(5):
        clock.now += 1
        await worker.release(await worker.one())
    await (await worker.one()).append(ended())
    assert len((await user.log(task_id))[1].transitions) == 4
    assert (await timeline(store, task_id)).total_ms == 5000


async def test_asking_again_reads_only_what_is_new(store, user, worker, clock, monkeypatch):
    task_id = await user.create()
    held = await worker.one()
    await held.append(CALLED, results=[CALLED, replied()] * 50)
    await timeline(store, task_id)
    read, read_page = [], pages.read_page

    def counting(*arguments):
        found = read_page(*arguments)
        read.extend(found.page.events)
        return found

    monkeypatch.setattr(pages, "read_page", counting)
    clock.now += 2
    await held.append(ended(), results=[replied()])
    assert [await seconds(store, task_id) for _ in range(2)] == [{"model": 2}] * 2
    assert len(read) == 2
