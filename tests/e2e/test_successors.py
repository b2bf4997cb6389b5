"""What clients and the command line see of a run that continues. The runner is played by hand."""

import asyncio
import io
import json

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from tests.support.data import exported, problems
from tests.support.servers.wire import collect, taken
from tests.support.stores import blocked, continuing


async def go_on(wire, task):
    await wire.append(task, taken(task), **continuing(task.task_id))
    return await wire.claim()


async def test_waits_and_follows_give_the_outcome_of_the_newest(client, wire):
    running = asyncio.create_task(client.run("desk", "Hi"))
    task = await wire.claim()
    first = task.task_id
    following = asyncio.create_task(collect(client.follow(first)))
    for _ in range(2):
        task = await go_on(wire, task)
    await wire.finish(task, "At last.")

    *events, followed = await following
    for outcome in (await running, followed, await client.wait(first), await client.wait(f"{first}.1")):
        assert (outcome.task_id, outcome.status, outcome.answer) == (f"{first}.2", "done", "At last.")
    assert [each.seq for each in events] == [1, 2, 3] * 3
    *_, last = await collect(wire.store.Watch(pb.WatchRequest(task_id=first, follow=pb.FOLLOW_EVENTS)))
    assert last.outcome.continued_as == events[2].event.task_ended.continued_as == f"{first}.1"
    assert (await client.catalog(first))[-1]["payload"]["continuedAs"] == f"{first}.1"
    assert [each.id for each in await client.tasks(newest_only=True)] == [f"{first}.2"]


@pytest.mark.parametrize("store_settings", [{"retain_s": 0.05}])
async def test_a_repeated_run_waits_for_the_line_when_its_first_task_is_gone(client, wire):
    first = await client.create("desk", "Hi", config={"one_shot": True}, dedupe_key="once")
    await wire.append(await go_on(wire, await wire.claim()), intent=[blocked()])
    while len(await client.tasks()) > 1:
        pass
    assert (await client.run("desk", "Hi", dedupe_key="once")).blocked.task_id == f"{first}.1"
    assert (await collect(client.follow(first)))[-1].task_id == f"{first}.1"
    assert (await client.resume(first)).task_id == f"{first}.1"


async def test_an_export_holds_the_whole_line_with_its_keys(client, wire):
    first = await client.create("desk", "Hi")
    second = await go_on(wire, await wire.claim())
    await client.signal(first, "paid", dedupe_key="k")
    await wire.append(second, taken(second))
    await wire.append(second, intent=[blocked()])
    await client.resume(first)
    third = await go_on(wire, await wire.claim())
    archive = await exported(client, first)
    await wire.finish(third, "")
    assert await client.delete(first) == 3

    assert (await client.import_file(io.BytesIO(archive))).tasks == 3
    assert (await client.signal(first, "paid", dedupe_key="k")).repeat
    assert (await wire.claim()).task_id == f"{first}.2" and await problems(client) == []


@pytest.mark.parametrize("store_settings", [{"retain_s": 0.05}])
async def test_an_old_export_cannot_start_a_run_again_beside_itself(client, wire):
    await client.create("desk", "Hi")
    archive = await exported(client)
    await go_on(wire, await wire.claim())
    while len(await client.tasks()) > 1:
        pass
    with pytest.raises(errors.InvalidRequest, match="at another point"):
        await client.import_file(io.BytesIO(archive))


async def test_the_command_line_goes_on_with_the_run(wire, noeta):
    running = asyncio.create_task(noeta("run", "--agent", "desk", "Hi"))
    task = await wire.claim()
    first = task.task_id
    await wire.finish(await go_on(wire, await go_on(wire, task)), "At last.")
    code, said = await running
    assert code == 0 and said.endswith(f"goes on as {first}.2\nAt last.\n")

    (_, shown), (_, log) = await asyncio.gather(
        noeta("show", first[:6]), noeta("events", f"{first[:6]}.1", "--json")
    )
    assert shown.startswith(f"{first}.2  desk  done") and f"began as: {first}" in shown
    assert json.loads(log.splitlines()[-1])["event"]["continued_as"] == f"{first}.2"
