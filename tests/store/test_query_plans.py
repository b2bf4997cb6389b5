"""The hot queries read only the rows that they need."""

import asyncio
import itertools
import re
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import NullPool
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks import filters
from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_server.store import janitor, open_store
from noeta_server.store.db.opening import open_database
from noeta_server.store.dispatch import lanes
from noeta_server.store.queries import listings
from tests.support.stores import CALLED, User, Worker, asking, finished, say, turn_over

WAVES, TASKS = 12, 100
READ = """
SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class
WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')
"""
OTHERS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


@pytest.fixture
def no_rounds(monkeypatch):
    """The janitor's rounds read rows too, and a slower machine has time for more of them."""
    monkeypatch.setattr(janitor, "_every", lambda seconds, work: asyncio.sleep(0))


def rows_read(postgres, name):
    # A connection reports its counts as it ends.
    while postgres.sql(OTHERS, name) != "0":
        pass
    return int(postgres.sql(READ, name))


async def test_a_new_database_reads_no_more_for_each_task_as_it_fills(postgres, no_rounds):
    """PostgreSQL plans a prepared statement while its tables are small, and keeps that plan as they grow."""
    name = postgres.new_database()
    async with open_store(postgres.url(name)) as store:
        worker, user = await Worker(store).start(), User(store)
        for _ in range(WAVES):
            await asyncio.gather(*(user.create() for _ in range(TASKS)))
            await store.janitor.indexer.catch_up()
            held = await worker.claim(TASKS)
            for event in *[CALLED] * 5, turn_over():
                results = await worker.send(*(each.entry(event) for each in held))
                for each, result in zip(held, results, strict=True):
                    each.seq, each.unread = result.last_seq, []

    # About 39 are needed. Scanning the namespace for each batch adds over 30, and more with each wave.
    assert TASKS * WAVES < rows_read(postgres, name) < 48 * TASKS * WAVES


@pytest.mark.long
async def test_a_turn_reads_no_more_late_in_a_conversation(postgres, no_rounds):
    async def rows_for(earlier, turns):
        name = postgres.new_database()
        async with open_store(postgres.url(name)) as store:
            worker, user = await Worker(store).start(), User(store)
            task_id, ids = await user.create(""), map("call_{}".format, itertools.count())
            # The first turns fix the plans while the tables are small, and the next leaves many rows behind.
            for size in [1] * 8 + [earlier] + [1] * turns:
                calls = list(itertools.islice(ids, size))
                await asyncio.gather(*(user.post(task_id, id, message=say("Hi")) for id in calls))
                await (await worker.one()).append(asking(*calls))
                assert len((await user.outcome(task_id)).pending) == size
                await asyncio.gather(*(user.answer(task_id, id) for id in calls[1:]))
                # The first call's request is closed by its result, with no answer.
                await user.post(task_id, cancel={"turn_only": True})
                held = await worker.one()
                await held.append(turn_over(), results=[finished(calls[0])])
                assert not (await user.outcome(task_id)).pending
        return rows_read(postgres, name)

    async def rows_a_turn(earlier):
        return (await rows_for(earlier, 20) - await rows_for(earlier, 0)) / 20

    # A row that has been replaced may be read once more, by the first query that finds it dead.
    assert await rows_a_turn(200) < 1.5 * await rows_a_turn(1)


async def test_a_claim_reads_ranges_of_an_index_and_sorts_nothing(store, db_url):
    registration = pb.RegisterRequest(runner={"id": "r"}, agents=[{"name": "desk"}], queues=["default"])
    query = lanes.terms_for("default", registration.SerializeToString()).due
    on_sqlite = db_url.startswith("sqlite")
    url = db_url.replace("sqlite:", "sqlite+aiosqlite:").replace("postgresql:", "postgresql+asyncpg:")
    async with create_async_engine(url, poolclass=NullPool).connect() as db:
        if not on_sqlite:
            await db.exec_driver_sql("SET enable_seqscan = off")
        sql, arrange = query[db.dialect.name]._compile(db.dialect)
        explain = "EXPLAIN QUERY PLAN" if on_sqlite else "EXPLAIN"
        rows = await db.exec_driver_sql(f"{explain} {sql}", arrange(("r", 1, 1.0, 1, 7, 10, 1)))
    plan = "\n".join(row[-1] for row in rows)

    assert "tasks_claimable" in plan
    assert re.search(r"<expr><\?|Index Cond:.*COALESCE.* <= ", plan)
    assert "Sort" not in plan and "TEMP B-TREE" not in plan


async def test_sqlite_plans_a_claim_only_once(tmp_path):
    """Planning the statement takes ten times as long as running it. SQLite asks for leave as it plans."""
    async with open_store(f"sqlite:///{tmp_path}/noeta.db"):
        pass
    registration = pb.RegisterRequest(runner={"id": "r"}, agents=[{"name": "desk"}], queues=["default"])
    query = lanes.terms_for("default", registration.SerializeToString()).due["sqlite"]
    sql, arrange = query._compile(sqlite.dialect())
    asked, counts = [], []
    with closing(sqlite3.connect(tmp_path / "noeta.db")) as db:
        if ("ENABLE_STAT4",) in db.execute("PRAGMA compile_options").fetchall():
            pytest.skip("this build of SQLite plans again for each argument, whatever the statement")
        db.set_authorizer(lambda *what: asked.append(what) or sqlite3.SQLITE_OK)
        for place in 1, 2:
            db.execute(sql, arrange(("r", 1, 1.0, 1, 7, 10, place))).fetchall()
            counts.append(len(asked))
    assert 0 < counts[0] == counts[1]


@pytest.mark.long
async def test_a_claim_reads_little_of_a_backlog_for_other_versions_or_for_its_own(postgres, no_rounds):
    name, agents = postgres.new_database(), ("desk", "other")
    async with open_store(postgres.url(name)) as store:
        old, new = [await Worker(store, each, agents, version=each).start() for each in ("v1", "v2")]
        user = User(store)
        source = await user.create()
        await (await new.one()).append(turn_over())
        await asyncio.gather(*(user.create(history_from=source) for _ in range(500)))
        assert await old.claim() == []
        await asyncio.gather(*(user.create() for _ in range(500)))
    before = rows_read(postgres, name)
    async with open_store(postgres.url(name)) as store:
        old.store = store
        for _ in range(20):
            assert len(await old.claim(1)) == 1

    # The store's first commit reads the queue once. Claims that did so too would read 10,000 rows or more.
    assert rows_read(postgres, name) - before < 4000


async def _work_for_each_filter(db_url, size):
    """What each of the benchmark's filters costs: SQLite's instructions, or PostgreSQL's rows read."""
    await filters.fill(db_url, size)

    def work(db, request):
        if db.dialect.name == "sqlite":
            ticks = []
            db.connection.dbapi_connection.set_progress_handler(lambda: ticks.append(1), 10)
            listings.list_tasks(db, "default", request)
            return len(ticks)
        read = READ.replace("get_tuples", "get_xact_tuples")
        before = db.exec_driver_sql(read).scalar()
        listings.list_tasks(db, "default", request)
        return int(db.exec_driver_sql(read).scalar() - before)

    cases = filters.cases(size) | {"a failed turn": {"failed_turn": True, "text": "the"}}
    async with open_database(db_url) as database:
        return {
            name: await database.write(
                partial(work, request=from_builtins(where | {"page_size": 5}, pb.ListTasksRequest))
            )
            for name, where in cases.items()
        }


@pytest.mark.long
async def test_a_filtered_page_costs_no_more_in_a_larger_store(db_url, request, tmp_path):
    if db_url.startswith("sqlite"):
        other = f"sqlite:///{tmp_path}/other.db"
    else:
        postgres = request.getfixturevalue("postgres")
        other = postgres.url(postgres.new_database())
    small, large = await _work_for_each_filter(db_url, 16_384), await _work_for_each_filter(other, 49_152)

    assert all(small.values())
    assert {name: (small[name], large[name]) for name in small if large[name] > 1.5 * small[name] + 500} == {}
