"""Opening a database file, and living through its failures."""

import asyncio
import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.store import CannotOpen, open_store
from noeta_server.store.db import tables
from noeta_server.store.txn.rows import TaskRow
from tests.support.stores import CALLED, LEASE, Worker, replied


@pytest.fixture
def db_url(tmp_path):
    return f"sqlite:///{tmp_path}/noeta.db"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "noeta.db"


def execute(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


async def refusal(db_url):
    with pytest.raises(CannotOpen) as caught:
        async with open_store(db_url):
            pass
    return str(caught.value)


@pytest.mark.filterwarnings("ignore:.*expression-based index")
async def test_the_migrations_build_the_declared_tables(store, db_url, path, tmp_path):
    with sqlalchemy.create_engine(db_url, poolclass=sqlalchemy.NullPool).connect() as db:
        context = MigrationContext.configure(db, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
    # Alembic does not compare the conditions of partial indexes, or indexes on expressions.
    declared = tmp_path / "declared.db"
    tables.metadata.create_all(
        sqlalchemy.create_engine(f"sqlite:///{declared}", poolclass=sqlalchemy.NullPool)
    )
    indexes = "SELECT sql FROM sqlite_master WHERE sql LIKE '%INDEX%' ORDER BY name"
    assert execute(path, indexes) == execute(declared, indexes)
    assert tuple(tables.tasks.c.keys()) == TaskRow.__struct_fields__


async def test_a_second_store_on_one_file_is_refused_by_name(store, db_url, path):
    assert f"Another store is using {path}" in await refusal(db_url)


async def test_a_newer_database_is_refused_untouched(db_url, path):
    execute(path, "CREATE TABLE noeta_version AS SELECT '9999' AS version_num")
    before = path.read_bytes()
    assert "newer release" in await refusal(db_url)
    assert path.read_bytes() == before


async def test_what_is_no_database_is_refused(db_url, path):
    path.write_text("notes " * 100)
    assert "not a database" in await refusal(db_url)
    for url in ("sqlite://", "noeta.db", "mysql://localhost/db"):
        assert "sqlite:///PATH" in await refusal(url)


@contextmanager
def files_capped_at(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


async def test_a_refused_commit_acknowledges_nothing_and_costs_no_claim(store, user, worker, clock):
    rival = await Worker(store, "r2").start()
    task_id = await user.create()
    held = await worker.one()
    entry = held.entry(results=[replied("x" * 3_000_000)] * 4)
    clock.now += 5 * LEASE
    with files_capped_at(8_000_000), pytest.raises(errors.Unavailable):
        await held.send(entry)
    assert await user.kinds(task_id) == ["task_created"]
    assert await rival.claim() == []
    assert (await held.send(entry)).last_seq == 6


async def test_a_row_that_the_database_rejects_fails_only_its_own_entry(user, worker, path):
    await user.create(), await user.create()
    bad, good = await worker.claim()
    execute(
        path,
        "CREATE TRIGGER fault BEFORE INSERT ON events WHEN new.task_key = 1 "
        "BEGIN SELECT RAISE(ABORT, 'no'); END",
    )
    (failed, passed), other = await asyncio.gather(
        worker.send(bad.entry(CALLED), good.entry(CALLED)), user.create()
    )
    assert (failed.failure.reason, passed.last_seq) == (pb.ERROR_REASON_INTERNAL, 3)
    assert [len(await user.log(task_id)) for task_id in (bad.id, good.id, other)] == [1, 3, 1]


async def test_a_damaged_log_is_reported_and_its_task_can_still_be_ended(store, user, clock, path):
    task_id = await user.create()
    execute(path, "UPDATE events SET payload = x'ff'")
    with pytest.raises(errors.UnreadableLog):
        await user.log(task_id)
    await user.post(task_id, cancel={})
    clock.now += 2 * LEASE
    await store.janitor.sweep()
    assert (await user.outcome(task_id)).status == pb.TASK_STATUS_CANCELLED


async def test_a_taken_item_is_stored_only_in_the_log(user, worker, path):
    await user.create()
    await (await worker.one()).append(CALLED)
    assert execute(path, "SELECT payload FROM inbox") == [(None,)]


async def test_an_encoded_page_holds_only_what_was_asked_for(store, user, worker):
    task_id = await user.create("zero \0 byte")
    await (await worker.one()).append(CALLED)

    joined = [(await store.read_page(user.caller, task_id, after)).encoded() for after in range(3)]
    assert [len(pb.EventPage.FromString(page).events) for page in joined] == [3, 2, 1]
