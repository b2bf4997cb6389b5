"""Deletion and retention, and what forks and blobs keep alive."""

import sqlite3
from contextlib import closing

import pytest

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_client.errors import BlobNotFound, ClaimLost, InvalidRequest, TaskLive, TaskNotFound
from noeta_server.store import open_store
from tests.support.stores import CALLED, ME, User, Worker, child, ended, replied, turn_over

DAY = 86400


async def finished(user, worker, **fields):
    task_id = await user.create(**fields)
    await (await worker.one()).append(ended(), results=[CALLED, replied()])
    return task_id


async def problems(store):
    return [each async for step in store.verify(ME, pb.VerifyRequest()) for each in step.problems]


async def has_blob(store, blob_id):
    try:
        return bool([part async for part in store.get_blob(ME, pb.GetBlobRequest(blob_id=blob_id))])
    except BlobNotFound:
        return False


async def test_a_tree_goes_whole_and_only_once_all_of_it_has_ended(store, user, worker):
    root = await user.create()
    parent = await worker.one()
    await parent.append(CALLED, children=[child("kid")])
    await parent.append(ended())
    with pytest.raises(TaskLive, match="kid"):
        await store.delete_tree(ME, root)
    await (await worker.one()).append(ended(pb.TASK_STATUS_CANCELLED))
    with pytest.raises(InvalidRequest, match=root):
        await store.delete_tree(ME, "kid")
    assert await store.delete_tree(ME._replace(namespace="other"), root) == 0
    assert [await store.delete_tree(ME, root) for _ in range(2)] == [2, 0]
    with pytest.raises(TaskNotFound):
        await user.get("kid")
    assert await problems(store) == []


async def test_forks_keep_what_they_need_until_the_last_goes(store, user, worker):
    source = await user.create()
    blob = (await store.put_blob(ME, b"output", source)).blob_id
    await (await worker.one()).append(ended(), results=[CALLED, replied()])
    whole = await user.log(source)
    fork = await finished(user, worker, history_from=source, history_through=3)
    last = await finished(user, worker, history_from=fork)
    for task_id in (source, fork):
        await store.delete_tree(ME, task_id)
        with pytest.raises(TaskNotFound):
            await user.log(task_id)
    assert (await store.read_page(ME, source, fork_id=last)).page.events == whole[:3]
    stranger = await finished(user, worker)
    with pytest.raises(TaskNotFound):
        await store.read_page(ME, source, fork_id=stranger)
    assert await has_blob(store, blob) and await problems(store) == []
    await store.delete_tree(ME, last)
    assert not await has_blob(store, blob)


async def test_nothing_of_a_deleted_tree_is_left(tmp_path):
    async with open_store(f"sqlite:///{tmp_path}/own.db") as store:
        user, worker = User(store), await Worker(store).start()
        source = await finished(user, worker, dedupe_key="k")
        await store.put_blob(ME, b"output", source)
        for task_id in (source, await finished(user, worker, history_from=source)):
            await store.delete_tree(ME, task_id)
    with closing(sqlite3.connect(tmp_path / "own.db")) as db:
        names = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        used = {name for name in names if db.execute(f"SELECT 1 FROM {name}").fetchone()}
    assert used == {"agents", "runners", "versions", "retired", "noeta_version"}


async def test_an_old_claim_cannot_write_to_a_new_task_of_the_same_id(store, user, worker):
    task_id = await user.create(dedupe_key="k")
    old = await worker.one()
    late = old.entry(ended(answer="old"))
    await old.send(late)
    await store.delete_tree(ME, task_id)
    assert await user.create(dedupe_key="k") == task_id
    new = await worker.one()
    assert new.claimed.log_id != old.claimed.log_id
    with pytest.raises(ClaimLost):
        await old.send(late)
    await new.append(turn_over())
    assert await problems(store) == []


async def test_a_history_cannot_hold_an_id_twice(store, user, worker):
    source = await finished(user, worker, dedupe_key="k")
    fork = await finished(user, worker, history_from=source)
    await store.delete_tree(ME, source)
    with pytest.raises(InvalidRequest, match="new key"):
        await user.create(dedupe_key="k", history_from=fork)


async def test_a_blob_goes_with_its_last_task_and_a_stray_upload_after_a_day(store, user, worker, clock):
    first, second = await finished(user, worker), await finished(user, worker)
    for task_id in (first, second):
        shared = (await store.put_blob(ME, b"shared", task_id)).blob_id
    stray = (await store.put_blob(ME, b"stray")).blob_id
    await store.delete_tree(ME, first)
    await store.janitor.expire()
    assert await has_blob(store, stray)
    clock.now += DAY + 1
    await store.janitor.expire()
    assert await has_blob(store, shared) and not await has_blob(store, stray)
    assert await store.delete_tree(ME, second) == 1, "retention is off by default"
    assert not await has_blob(store, shared)


async def test_retention_counts_from_the_end_of_the_whole_tree(db_url, clock):
    async with open_store(db_url, clock=clock, retain_s=30 * DAY) as store:
        user, worker = User(store), await Worker(store).start()

        async def left_after(days):
            clock.now += days * DAY
            await store.janitor.expire()
            return {task.id for task in (await store.list_tasks(ME, pb.ListTasksRequest())).tasks}

        old, idle, root = await finished(user, worker), await user.create(None), await user.create()
        parent = await worker.one()
        await parent.append(CALLED, children=[child("kid")])
        kid = await worker.one()
        clock.now += 20 * DAY
        await kid.append(ended())
        clock.now -= 20 * DAY
        await parent.append(ended(pb.TASK_STATUS_FAILED))
        assert await left_after(29) == {old, idle, root, "kid"}
        assert await left_after(2) == {idle, root, "kid"}
        assert await left_after(20) == {idle}


async def test_a_blob_that_goes_during_its_download_is_not_found(store, user, worker):
    task_id = await finished(user, worker)
    blob = await store.put_blob(ME, bytes(MIB + 1), task_id)
    chunks = store.get_blob(ME, pb.GetBlobRequest(blob_id=blob.blob_id))
    await anext(chunks)
    await store.delete_tree(ME, task_id)
    with pytest.raises(BlobNotFound):
        await anext(chunks)
