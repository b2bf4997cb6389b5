"""Large imports, deletions, blobs and broadcasts take many transactions, and nobody sees them half done."""

import asyncio
import hashlib
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from sqlalchemy import func, select

from noeta_client import v1 as pb
from noeta_client.contract.keys import derive
from noeta_client.contract.limits import MIB
from noeta_client.errors import BlobNotFound, InvalidRequest, TaskNotFound, Unavailable
from noeta_server.store import open_store
from noeta_server.store.db import tables
from noeta_server.store.txn.parts import PART_BYTES, PART_ROWS, PART_TASKS, Parts
from tests.support.archives import ENDED, STALLED, archive, children, log
from tests.support.stores import CALLED, LEASE, ME, User, Worker, asking, child, ended, replied

pytestmark = pytest.mark.long

ROOT = derive("default", "k")
KIDS = PART_TASKS + 10
LAST = f"{ROOT}-{KIDS - 1}"
BLOB = b"".join(bytes([number]) * MIB for number in range(PART_BYTES // MIB + 1))
BLOB_ID = hashlib.sha256(BLOB).hexdigest()
SETTINGS = {"agents", "runners", "versions", "retired"}


class Stop(BaseException):
    """Ends an operation as a crash would, with no chance to clean up."""


@pytest.fixture
def between_parts(monkeypatch):
    """Runs an operation, and calls `look` with the count of its parts each time that one has committed."""
    submit, looks = Parts.submit, {}

    async def submit_and_look(self, part):
        result = await submit(self, part)
        if look := looks.get(asyncio.current_task()):
            await look()
        return result

    async def run(operation, look):
        count, task = 0, asyncio.current_task()

        async def count_and_look():
            nonlocal count
            count += 1
            del looks[task]
            try:
                await look(count)
            finally:
                looks[task] = count_and_look

        looks[task] = count_and_look
        try:
            return await operation
        finally:
            del looks[task]

    monkeypatch.setattr(Parts, "submit", submit_and_look)
    return run


def stop_at(part):
    async def look(count):
        if count == part:
            raise Stop

    return look


def ended_tree():
    """It has more tasks, more events and more of a blob than one part takes."""
    pieces = [
        pb.ArchiveLine(blob={"id": BLOB_ID, "size": len(BLOB), "data": BLOB[start : start + MIB]})
        for start in range(0, len(BLOB), MIB)
    ]
    root = log(pb.ArchivedTask(id=ROOT, blob_ids=[BLOB_ID]), [*[CALLED] * PART_ROWS, ENDED])
    return [pieces, root, children(ROOT, KIDS, ENDED)]


async def import_logs(store, *logs):
    with tempfile.TemporaryDirectory() as folder:
        return await store.import_lines(ME, enumerate(archive(*logs), 1), "", Path(folder))


async def listed(store, **filters):
    return (await store.list_tasks(ME, pb.ListTasksRequest(page_size=1000, **filters))).tasks


async def verified(store):
    """How many tasks there are."""
    steps = [step async for step in store.verify(ME, pb.VerifyRequest())]
    assert [each for step in steps for each in step.problems] == []
    return sum(step.tasks for step in steps)


async def row_counts(store):
    counted = [table for table in tables.metadata.sorted_tables if table.name not in SETTINGS]
    query = select(*(select(func.count()).select_from(each).scalar_subquery() for each in counted))
    counts = await store._read(lambda db: db.execute(query).one())
    return {table.name: count for table, count in zip(counted, counts, strict=True) if count}


async def indexed_row_counts(store):
    """The indexer moves rows between tables in the background, so whole counts compare only after it."""
    await store.janitor.indexer.catch_up()
    return await row_counts(store)


async def exported_ids(store):
    with tempfile.NamedTemporaryFile() as file:
        await store.export(ME, [], Path(file.name))
        return [line["task"]["id"] for line in map(json.loads, file) if "task" in line]


async def blob_bytes(store):
    return b"".join([part.chunk async for part in store.get_blob(ME, pb.GetBlobRequest(blob_id=BLOB_ID))])


async def assert_out_of_reach(store, user):
    assert not await listed(store) and not await listed(store, root_id=ROOT)
    assert await user.pending() == await exported_ids(store) == [] and await verified(store) == 0
    for task_id in (ROOT, f"{ROOT}-0", LAST):
        for call in (user.get, user.log, user.outcome):
            with pytest.raises(TaskNotFound):
                await call(task_id)
        with pytest.raises(TaskNotFound):
            await user.post(task_id, cancel={})
        with pytest.raises(TaskNotFound):
            await user.create(history_from=task_id)


async def test_each_transaction_of_an_import_or_a_deletion_is_small(store, between_parts):
    seen = [{}]

    async def look(_):
        seen.append(await row_counts(store))
        for table, most in {
            "tasks": PART_TASKS,
            "events": PART_ROWS,
            "blob_chunks": PART_BYTES // MIB,
        }.items():
            assert abs(seen[-1].get(table, 0) - seen[-2].get(table, 0)) <= most

    assert (await between_parts(import_logs(store, *ended_tree()), look)).tasks == KIDS + 1
    assert await blob_bytes(store) == BLOB and await verified(store) == KIDS + 1
    assert await between_parts(store.delete_tree(ME, ROOT), look) == KIDS + 1
    assert seen[-1] == await row_counts(store) == {}


async def test_retention_deletes_in_parts_too(db_url, clock, between_parts):
    async with open_store(db_url, clock=clock, retain_s=3600) as store:
        await import_logs(store, log(ROOT, [ENDED]), children(ROOT, KIDS, ENDED))
        left = []

        async def look(_):
            assert not await listed(store)
            left.append((await row_counts(store)).get("tasks", 0))

        await between_parts(store.janitor.expire(), look)
        assert KIDS + 1 - PART_TASKS in left and await row_counts(store) == {}


async def test_an_import_appears_all_at_once(store, user, worker, clock, between_parts):
    timer = pb.Event(waiting={"on": pb.WAIT_ON_TIMER, "until": 5.0})
    logs = log(ROOT, [CALLED]), children(ROOT, KIDS, timer), log("asker", [asking("call")])
    shown = []

    async def look(count):
        if shown or await listed(store):
            shown.append(count)
            assert len(await listed(store)) == await verified(store) == KIDS + 2
            assert await user.pending() == ["call"]
            # A post that comes before the task can be claimed must not leave it stranded.
            await user.post(LAST, cancel={})
            return
        # The store moves its queue when the clock is set back, and must leave these tasks out.
        clock.now -= 2
        await assert_out_of_reach(store, user)
        assert await worker.claim() == []
        assert await store.delete_tree(ME, ROOT) == 0
        if "tasks" in await row_counts(store):
            with pytest.raises(Unavailable, match="being imported"):
                await user.create(dedupe_key="k")

    await between_parts(import_logs(store, *logs), look)
    assert shown[0] > 3 and len(await worker.claim(1000)) == KIDS + 1


async def test_a_deleted_tree_vanishes_all_at_once_and_its_key_is_free_afterwards(store, user, between_parts):
    await import_logs(store, log(ROOT, [ENDED]), children(ROOT, KIDS, ENDED))
    refused = []

    async def look(count):
        await assert_out_of_reach(store, user)
        if "tasks" in await row_counts(store):
            with pytest.raises(Unavailable, match="deleted"):
                await user.create(dedupe_key="k")
            refused.append(count)

    await between_parts(store.delete_tree(ME, ROOT), look)
    assert refused == [1, 2] and await user.create(dedupe_key="k") == ROOT


async def test_a_child_cannot_take_the_id_of_a_task_that_is_being_deleted(store, user, worker, between_parts):
    await import_logs(store, log(ROOT, [ENDED]))
    await user.create()
    parent = await worker.one()

    async def look(count):
        if count == 1:
            with pytest.raises(InvalidRequest, match="must be new"):
                await parent.append(CALLED, children=[child(ROOT)])

    await between_parts(store.delete_tree(ME, ROOT), look)
    await parent.append(CALLED, children=[child(ROOT)])


async def test_a_fork_reads_its_source_throughout_the_deletion(store, user, between_parts):
    await import_logs(store, *ended_tree())
    start = (await user.log(ROOT))[:3]
    fork = await user.create(history_from=ROOT, history_through=3)

    async def look(_):
        assert (await store.read_page(ME, ROOT, through=3, fork_id=fork)).page.events == start
        assert await exported_ids(store) == [ROOT, fork]

    await between_parts(store.delete_tree(ME, ROOT), look)
    assert (await row_counts(store))["events"] == 3 + 1 and await blob_bytes(store) == BLOB


async def test_a_copy_from_between_any_two_parts_finishes_or_undoes_the_work(tmp_path, between_parts):
    outcomes = []

    async def look(_):
        await store.backup(path := tmp_path / f"{len(outcomes)}.db")
        async with open_store(f"sqlite:///{path}") as copy:
            await copy.janitor.resume()
            outcomes.append(await indexed_row_counts(copy))

    async with open_store(f"sqlite:///{tmp_path}/own.db") as store:
        await between_parts(import_logs(store, *ended_tree()), look)
        whole = await indexed_row_counts(store)
        await between_parts(store.delete_tree(ME, ROOT), look)
    # Only the transaction that shows the import, and the one that publishes it, leave anything.
    assert [each for each in outcomes if each] == [whole, whole] and len(outcomes) > 12


@pytest.mark.parametrize("part", [2, 4])
async def test_a_repeat_of_an_import_that_was_cut_short_imports_it(store, clock, between_parts, part):
    with pytest.raises(Stop):
        await between_parts(import_logs(store, *ended_tree()), stop_at(part))
    clock.now += LEASE + 1
    assert (await import_logs(store, *ended_tree())).tasks == await verified(store) == KIDS + 1


async def test_a_repeat_of_a_deletion_that_was_cut_short_finishes_it(store, between_parts):
    await import_logs(store, log(ROOT, [ENDED]), children(ROOT, KIDS, ENDED))
    with pytest.raises(Stop):
        await between_parts(store.delete_tree(ME, ROOT), stop_at(2))
    assert await store.delete_tree(ME, ROOT) == 0 and await row_counts(store) == {}


async def test_an_id_that_is_taken_during_an_import_undoes_all_of_it(store, user, between_parts):
    async def look(count):
        if count == 2:
            await user.create(dedupe_key="k")

    logs = log("first", [ENDED]), children("first", KIDS, ENDED), log(ROOT, [CALLED, ENDED])
    with pytest.raises(InvalidRequest, match=r"Nothing was imported.*different or shorter"):
        await between_parts(import_logs(store, *logs), look)
    one_task = {"tasks": 1, "origins": 1, "events": 1, "inbox": 1, "terms": 1, "key_blocks": 1}
    assert await indexed_row_counts(store) == one_task


async def test_a_source_that_is_deleted_during_an_import_is_imported_too(store, user, between_parts):
    async def look(count):
        if count == 1:
            await store.delete_tree(ME, ROOT)

    await import_logs(store, log(ROOT, [ENDED]))
    fork = log(pb.ArchivedTask(id="fork", source=1), [], history_from=ROOT, history_through=1)
    assert (await between_parts(import_logs(store, log(ROOT, [ENDED]), fork), look)).tasks == 2
    assert await verified(store) == 2


@pytest.fixture
async def two_stores(postgres_url, clock):
    async with (
        open_store(postgres_url, clock=clock, lease_s=LEASE) as one,
        open_store(postgres_url, clock=clock, lease_s=LEASE) as other,
    ):
        yield one, other


async def test_two_stores_given_the_same_requests_do_the_work_once(two_stores):
    imports = await asyncio.gather(*(import_logs(store, *ended_tree()) for store in two_stores))
    assert sorted((each.tasks, each.skipped) for each in imports) == [(0, KIDS + 1), (KIDS + 1, 0)]
    assert sorted(await asyncio.gather(*(store.delete_tree(ME, ROOT) for store in two_stores))) == [
        0,
        KIDS + 1,
    ]
    assert await row_counts(two_stores[0]) == {}


async def test_an_import_that_stalls_is_undone_by_another_store_and_starts_again(
    two_stores, clock, between_parts
):
    one, other = two_stores

    async def look(count):
        if count == 2:
            await other.janitor.resume()
            assert (await row_counts(other))["tasks"] == PART_TASKS, "its lease still holds"
            clock.now += LEASE + 1
            await other.janitor.resume()
            assert await row_counts(other) == {}

    done = await between_parts(import_logs(one, log(ROOT, [ENDED]), children(ROOT, KIDS, ENDED)), look)
    assert done.tasks == await verified(other) == KIDS + 1


KILLED = """
import asyncio, os, signal, sys
from tests.store import test_work_in_parts as test

async def main(url, doomed, submit=test.Parts.submit):
    me, parts = asyncio.current_task(), iter(range(3))

    def dying(part):
        return lambda batch: (part(batch), os.kill(os.getpid(), signal.SIGKILL))

    async def submit_or_die(self, part):
        # The store's background rounds submit parts too, and are not counted.
        if asyncio.current_task() is me and next(parts, None) is None:
            assert "jobs" in await test.row_counts(store)
            part = dying(part)
        return await submit(self, part)

    async with test.open_store(url, clock=lambda: 0.0) as store:
        if doomed == "deleting":
            await test.import_logs(store, *test.ended_tree())
        test.Parts.submit = submit_or_die
        if doomed == "importing":
            await test.import_logs(store, *test.ended_tree())
        await store.delete_tree(test.ME, test.ROOT)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("doomed", ["importing", "deleting"])
async def test_a_store_clears_up_by_itself_after_a_kill(db_url, clock, doomed):
    killed = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", KILLED, db_url, doomed])
    assert killed.returncode == -signal.SIGKILL
    # On PostgreSQL, the dead store's lease on its job holds until the clock moves.
    clock.now = 0.0
    async with open_store(db_url, clock=clock) as store:
        assert await verified(store) == 0
        clock.now += LEASE + 1
        async with asyncio.timeout(60):
            while await row_counts(store):
                pass


async def test_a_large_blob_is_not_found_until_all_of_it_is_stored(store, clock, between_parts):
    with pytest.raises(Stop):
        await between_parts(store.put_blob(ME, BLOB), stop_at(1))
    with pytest.raises(BlobNotFound):
        await blob_bytes(store)

    async def look(count):
        if count == 1:
            clock.now += 2 * 86400
            await store.janitor.expire()
            assert await row_counts(store) == {}

    # This upload loses its first part to the janitor, and must notice.
    await between_parts(store.put_blob(ME, BLOB), look)
    assert await blob_bytes(store) == BLOB


@pytest.mark.parametrize("data", [b"", b"small", BLOB], ids=len)
async def test_a_blob_can_be_uploaded_again_while_it_is_being_deleted(store, clock, between_parts, data):
    blob_id = (await store.put_blob(ME, data)).blob_id
    clock.now += 2 * 86400

    async def look(count):
        if count == 1 + (data == BLOB):
            await store.put_blob(ME, data)

    await between_parts(store.janitor.expire(), look)
    assert (
        b"".join([each.chunk async for each in store.get_blob(ME, pb.GetBlobRequest(blob_id=blob_id))])
        == data
    )


async def test_the_end_of_a_parent_cancels_its_children_in_parts(db_url, clock):
    async with open_store(db_url, clock=clock, lease_s=LEASE) as store:
        # Holding the turn keeps the janitor from going on.
        await store._parts._turn.acquire()
        worker, root = await Worker(store).start(), await User(store).create()
        parent = await worker.one()
        await parent.append(CALLED, children=[child(f"kid-{number}") for number in range(KIDS)])
        await parent.append(ended(pb.TASK_STATUS_FAILED), results=[replied()])
        assert sum(task.unread == 2 for task in await listed(store, parent_id=root)) == PART_TASKS
        assert await verified(store) == KIDS + 1
    async with open_store(db_url, clock=clock, lease_s=LEASE) as store:
        await store.janitor.broadcast()
        assert [task.unread for task in await listed(store, parent_id=root)] == [2] * KIDS
        assert "broadcasts" not in await row_counts(store)


async def test_a_raise_wakes_every_stalled_task_once_before_it_returns(store):
    await import_logs(store, log(ROOT, [], config={"budget": {"tokens": 1}}), children(ROOT, KIDS, STALLED))
    await store.set_budget(ME, pb.SetBudgetRequest(task_id=ROOT, budget={"tokens": 2}))
    woken = [(task.status, task.unread) for task in await listed(store, parent_id=ROOT)]
    assert woken == [(pb.TASK_STATUS_READY, 1)] * KIDS
