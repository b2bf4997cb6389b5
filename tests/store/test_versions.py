"""Which version of an agent a task goes to."""

import asyncio
import json

import pytest
from sqlalchemy import delete

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_server.store import Caller, open_store
from noeta_server.store.db.tables import tasks
from tests.support.stores import CALLED, LEASE, ME, User, Worker, blocked, replied, turn_over
from tests.support.versions import Deploy

SIGNAL = {"name": "go"}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def db_url(request, tmp_path):
    return (
        request.getfixturevalue("postgres_url") if request.param == "postgres" else f"sqlite:///{tmp_path}/db"
    )


@pytest.fixture
def deploy(store, clock):
    return Deploy(store, clock)


async def test_a_task_never_goes_back_while_its_own_or_a_newer_version_is_alive(deploy):
    v1, v2, v3 = await deploy.up("v1", "v2", "v3")
    task_id = await deploy.task_on(v2)
    await deploy.pass_time(5, v1, v2)
    assert await v1.claim() == []
    await deploy.pass_time(5, v1, v3)
    assert await v1.claim() == []
    assert "waits for version v3. It does not go back from v2 to the older v1 until" in await deploy.why(
        task_id
    )
    await (await v3.one()).append(turn_over())
    assert (await deploy.user.get(task_id)).version == "v3"
    assert await deploy.user.problems() == []


async def test_an_older_version_takes_over_after_two_leases_and_gives_way_again(deploy):
    v1, v2 = await deploy.up("v1", "v2")
    task_id = await deploy.task_on(v2)
    await deploy.pass_time(1.9, v1)
    assert await v1.claim() == []
    await deploy.pass_time(0.1, v1)
    await (await v1.one()).append(turn_over())
    assert (await deploy.user.get(task_id)).version == "v1"

    await v2.start()
    await deploy.user.post(task_id, external=SIGNAL)
    await (await v2.one()).append(turn_over())
    await deploy.user.post(task_id, external=SIGNAL)
    await v1.start()
    assert await v1.claim() == []


async def test_a_claim_or_a_read_of_the_inbox_does_not_move_a_task(deploy):
    v1, v2 = await deploy.up("v1", "v2")
    task_id = await deploy.task_on(v1)
    held = await v2.one()
    await held.append()
    await v2.release(held)
    assert (await v1.one()).id == task_id


async def test_a_newer_version_on_another_queue_holds_nothing_back(deploy):
    v1, v2 = await deploy.up("v1", "v2")
    task_id = await deploy.task_on(v2)
    elsewhere = await Worker(deploy.store, "gpu", queues=["gpu"], version="v2").start()
    await deploy.pass_time(2, v1, elsewhere)
    assert (await v1.one()).id == task_id


async def test_an_expired_lease_is_taken_over_by_the_same_rule(deploy):
    v1, v2 = await deploy.up("v1", "v2")
    await deploy.user.create()
    await (await v2.one()).append(CALLED)
    await deploy.pass_time(1.5, v1)
    assert await v1.claim() == []
    assert await (await Worker(deploy.store, "other", version="v2").start()).one()


async def test_a_runner_that_takes_a_dead_ones_place_waits_like_any_other(deploy):
    v1, v2 = await deploy.up("v1", "v2")
    await deploy.task_on(v2)
    await v1.start(replaces="v2")
    assert await v1.claim() == []
    await deploy.pass_time(2, v1)
    assert await v1.one()


async def test_forks_and_successors_start_from_their_sources_version(deploy):
    v1, v2 = await deploy.up("v1", "v2")
    source = await deploy.user.create()
    await (await v2.one()).go_on()
    await deploy.user.create(history_from=source)
    new = await deploy.user.create()
    assert (await v1.one()).id == new
    assert len(await v2.claim()) == 2


async def test_a_store_that_has_just_started_gives_every_version_time_to_renew(db_url, clock):
    async with open_store(db_url, clock=clock, lease_s=LEASE) as store:
        deploy = Deploy(store, clock)
        v1, v2 = await deploy.up("v1", "v2")
        ahead = await deploy.task_on(v2)
        behind = await deploy.task_on(v1, ready=False)
    clock.now += 100 * LEASE
    async with open_store(db_url, clock=clock, lease_s=LEASE) as store:
        deploy, v1.store, v2.store = Deploy(store, clock), store, store
        await deploy.pass_time(1.9, v1)
        assert await v1.claim() == []
        await deploy.pass_time(0.1, v1)
        assert (await v1.one()).id == ahead
    clock.now += 100 * LEASE
    async with open_store(db_url, clock=clock, lease_s=LEASE) as store:
        deploy, v2.store = Deploy(store, clock), store
        await deploy.user.post(behind, external=SIGNAL)
        await (await v2.one()).append(blocked())
        await deploy.pass_time(1.9, v2)
        assert await deploy.user.outcome(behind) is None
        await deploy.pass_time(0.1, v2)
        assert (await deploy.user.outcome(behind)).HasField("blocked")


async def test_a_pinned_task_waits_for_its_version_and_says_so(deploy):
    (v1,) = await deploy.up("v1", pinned=True)
    task_id = await deploy.task_on(v1)
    (v2,) = await deploy.up("v2", pinned=True)
    await deploy.pass_time(10, v2)
    assert await v2.claim() == []
    assert "pinned to version v1, and no runner" in await deploy.why(task_id)
    fork = await deploy.user.create(history_from=task_id)
    assert (await v2.one()).id == fork
    assert (await (await v1.start()).one()).id == task_id


async def test_tasks_for_other_versions_do_not_hide_the_rest_or_lose_their_order(deploy):
    v1, v2 = await deploy.up("v1", "v2")
    source = await deploy.task_on(v2, ready=False)
    await asyncio.gather(*(deploy.user.create(history_from=source) for _ in range(300)))
    deploy.clock.now += 1
    new, newer = await deploy.user.create(), await deploy.user.create()
    assert [held.id for held in await v1.claim(1)] == [new]
    assert [held.id for held in await v2.claim(301)][-1] == newer


async def test_a_task_that_a_newer_version_blocks_stays_on_its_own(deploy, store):
    v1, v2 = await deploy.up("v1", "v2")
    task_id = await deploy.task_on(v1)
    with store.wakeups.follow(ME, task_id) as follower:
        assert await store.outcome(ME, task_id, follower) is None
        await (await v2.one()).append(blocked())
        assert not follower.changed.is_set() and await deploy.user.outcome(task_id) is None
    assert await deploy.user.problems() == []
    for _ in range(2):
        await deploy.pass_time(1, v1, v2)
        assert await v2.claim() == []
        await (await v1.one()).append(turn_over())
        await deploy.user.post(task_id, external=SIGNAL)

    # It has moved on since the block, so the newer version gets another look once its own has gone.
    await deploy.pass_time(2, v2)
    await (await v2.one()).append(blocked())
    assert (await deploy.user.outcome(task_id)).HasField("blocked")


@pytest.mark.parametrize("claimed", [False, True])
async def test_a_task_that_was_sent_back_is_blocked_once_its_version_has_gone(deploy, claimed):
    v1, v2 = await deploy.up("v1", "v2")
    task_id = await deploy.task_on(v1)
    await (await v2.one()).append(blocked())
    if claimed:
        await v1.one()
    await deploy.pass_time(1.9, v2)
    assert await deploy.user.outcome(task_id) is None
    await deploy.pass_time(0.1, v2)
    assert (await deploy.user.outcome(task_id)).blocked.conflicts[0].name == "pay"
    assert await v2.claim() == [] and await deploy.user.problems() == []
    await deploy.pass_time(0, await v1.start())
    assert (await v1.one()).id == task_id


async def test_each_version_gets_one_try_at_a_blocked_task(deploy):
    v1, v2 = await deploy.up("v1", "v2")
    task_id = await deploy.task_on(v2)
    await (await v2.one()).append(blocked())
    (v3,) = await deploy.up("v3")
    await (await v3.one()).append(blocked())
    await deploy.pass_time(10, v1, await v2.start(), await v3.start())
    assert [await each.claim() for each in (v1, v2, v3)] == [[], [], []]
    await deploy.pass_time(2, v1)
    await (await v1.one()).append(blocked())
    await deploy.pass_time(10, v1, v2, v3)
    assert [await each.claim() for each in (v1, v2, v3)] == [[], [], []]
    await deploy.user.post(task_id, resume={})
    assert await v2.one()


async def test_more_blocked_tasks_than_one_part_holds_are_all_tried_again(deploy):
    (v1,) = await deploy.up("v1")
    await asyncio.gather(*(deploy.user.create() for _ in range(300)))
    await v1.send(*(held.entry(blocked()) for held in await v1.claim(300)))
    (v2,) = await deploy.up("v2")
    assert await v1.claim() == [] and len(await v2.claim(1000)) == 300


async def kill_runners(deploy, runner):
    while await runner.claim():
        await runner.start()
    await deploy.pass_time(0.1, runner)


@pytest.mark.parametrize("remedy", ["resume", "deploy", "cancel"])
async def test_a_task_that_kills_its_runners_is_blocked_with_its_calls_open(deploy, remedy):
    (runner,) = await deploy.up("v1")
    user, task_id = deploy.user, await deploy.user.create()
    started = pb.Event(tool_started={"call": {"id": "c1", "name": "pay"}})
    await (await runner.one()).append(started, results=[CALLED, replied(calls=["c1"])])
    await kill_runners(deploy, await runner.start())
    why = (await user.outcome(task_id)).blocked
    assert (why.cause, why.version) == (pb.BLOCK_CAUSE_RESTART_LIMIT, "v1")
    assert (await user.kinds(task_id))[-2:] == ["tool_started", "waiting"]
    assert await user.problems() == []
    if remedy == "cancel":
        await user.post(task_id, cancel={})
        await deploy.pass_time(0, runner)
        assert (await user.outcome(task_id)).status == pb.TASK_STATUS_CANCELLED
        return
    if remedy == "resume":
        await user.post(task_id, resume={})
    else:
        (runner,) = await deploy.up("v2")
    assert (await runner.one()).claimed.isolation == pb.ISOLATION_ALONE
    # A runner that is slow to come back must not earn the task another fresh start.
    for _ in range(3):
        await deploy.pass_time(2)
        await deploy.pass_time(0, await runner.start())
        claimed = await runner.claim()
    assert claimed == []
    assert (await user.outcome(task_id)).blocked.version == runner.info["version"]


@pytest.mark.parametrize("remedy", ["resume", "runner", "cancel"])
async def test_a_task_that_every_runner_hands_back_is_blocked(deploy, remedy):
    v1, v2 = await deploy.up("v1", "v2")
    user, task_id = deploy.user, await deploy.user.create()
    held = await v1.one()
    await held.append(results=[pb.Event(extension_recorded={"workflow": {"run_started": {}}})])
    await v1.release(held, "event 3 is of an unknown type")
    await deploy.pass_time(3, v1, v2)
    assert await user.outcome(task_id) is None
    await v2.release(await v2.one(), "event 3 is of an unknown type")
    await deploy.pass_time(0, v1, v2)
    why = (await user.outcome(task_id)).blocked
    assert why.cause == pb.BLOCK_CAUSE_NEWER_LOG and why.message.endswith("unknown type")
    assert await user.problems() == []
    if remedy == "cancel":
        await user.post(task_id, cancel={})
        await deploy.pass_time(0, v1)
        assert (await user.outcome(task_id)).status == pb.TASK_STATUS_CANCELLED
        return
    if remedy == "resume":
        await user.post(task_id, resume={})
    else:
        await deploy.pass_time(0, await v1.start())
    assert (await v1.one()).id == task_id


async def test_versions_and_pins_survive_an_export_and_a_pin_survives_a_lost_row(deploy, store, tmp_path):
    (pinning,) = await deploy.up("v1", pinned=True)
    pinned = await deploy.task_on(pinning, ready=False)
    (v2,) = await deploy.up("v2")
    free = await deploy.task_on(v2, ready=False)
    await store.export(ME, [], tmp_path / "all")
    lines = [
        codec.decode(line, pb.Recorded if "seq" in json.loads(line) else pb.ArchiveLine)
        for line in (tmp_path / "all").read_bytes().splitlines()
    ]
    other = User(store, Caller("admin", "other"))
    await store.import_lines(other.caller, enumerate(lines, 1), "", tmp_path)
    await store._writer.submit(lambda batch: batch.db.execute(delete(tasks).where(tasks.c.id == pinned)))
    for user in deploy.user, other:
        assert [each.rule for each in await user.problems(repair=True)] == ["row_missing"]
        found = [await user.get(task_id) for task_id in (pinned, free)]
        assert [(task.version, task.pinned) for task in found] == [("v1", True), ("v2", False)]


async def test_the_list_of_versions_leaves_out_old_ones_that_nothing_uses(deploy, store):
    runners = await deploy.up(*"gfedcba")
    await deploy.task_on(runners[0])
    await deploy.user.create()
    await deploy.pass_time(1, runners[-1])
    listed = (await store.list_versions(ME, pb.ListVersionsRequest())).versions
    assert [(each.version, each.open_tasks, each.runner_ids) for each in listed] == [
        ("", 1, []),
        ("g", 1, []),
        *((name, 0, []) for name in "edcb"),
        ("a", 0, ["a"]),
    ]
    first = await store.list_versions(ME, pb.ListVersionsRequest(all=True, page_size=3))
    rest = await store.list_versions(ME, pb.ListVersionsRequest(all=True, page_token=first.next_page_token))
    assert [each.version for each in (*first.versions, *rest.versions)] == ["", *"gfedcba"]
