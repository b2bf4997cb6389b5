"""Revision 0006 splits `due_at`. Every stored task keeps its place in the queue, its timer and its lease."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import NullPool, column, create_engine, insert, inspect, select, table
from sqlalchemy.ext.asyncio import create_async_engine

from noeta_client import v1 as pb
from noeta_server import store as store_package
from noeta_server.store import open_store
from noeta_server.store.db import schema
from noeta_server.store.db.tables import CLAIMABLE_AT, tasks
from noeta_server.store.db.visibility import NOT_YET
from tests.support.stores import LEASE, Clock, Worker

RELEASES = sorted(Path(__file__).parent.rglob("noeta.db"))
READY, RUNNING, WAITING = pb.TASK_STATUS_READY, pb.TASK_STATUS_RUNNING, pb.TASK_STATUS_WAITING
NOW = Clock().now
# By task id: the old status, runner_id, wake_at and due_at, and then the new ready_at and lease_until.
CASES = {
    "ready late": (READY, None, None, NOW - 1, NOW - 1, None),
    "timer due": (WAITING, None, NOW - 2, NOW - 2, None, None),
    "ready early": (READY, None, None, NOW - 3, NOW - 3, None),
    "timer set": (WAITING, None, NOW + 60, NOW + 60, None, None),
    "idle": (WAITING, None, None, None, None, None),
    "leased": (RUNNING, "gone", None, NOW + 5, None, NOW + 5),
    "leased with a timer": (WAITING, "gone", NOW - 9, NOW + 6, None, NOW + 6),
    "importing": (READY, None, None, NOT_YET, NOT_YET, None),
    "importing with a timer": (WAITING, None, NOW - 9, NOT_YET, NOT_YET, None),
    "done": (pb.TASK_STATUS_DONE, None, None, None, None, None),
}


def rows_of(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.parent.name)
async def test_released_tasks_become_claimable_when_they_would_have(release, tmp_path):
    path = shutil.copy(release, tmp_path)
    before = rows_of(path, "SELECT id, wake_at, due_at FROM tasks ORDER BY key")
    assert any(due_at for *_, due_at in before)

    with create_engine(f"sqlite:///{path}", poolclass=NullPool).begin() as db:
        schema.migrate(db)
        after = db.execute(select(tasks.c.id, tasks.c.wake_at, CLAIMABLE_AT).order_by(tasks.c.key)).all()

    assert after == before


def write_old_rows(db):
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(Path(store_package.__file__).with_name("migrations")))
    command.upgrade(config, "0005")
    old_columns = inspect(db).get_columns("tasks")
    blank = {each["name"]: each["type"].python_type() for each in old_columns if not each["nullable"]}
    blank |= {"namespace": "default", "queue": "default", "agent": "desk"}
    for key, (task_id, case) in enumerate(CASES.items(), 1):
        row = blank | {"key": key, "id": task_id}
        row |= zip(("status", "runner_id", "wake_at", "due_at"), case, strict=False)
        db.execute(insert(table("tasks", *map(column, row))).values(row))


@pytest.fixture(params=["sqlite", "postgres"])
async def old_database(request, tmp_path):
    """The URL of a database at revision 0005, and an engine on it."""
    url = f"sqlite+aiosqlite:///{tmp_path}/noeta.db"
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        url = server.url(server.new_database("template0")).replace("postgresql:", "postgresql+asyncpg:")
    engine = create_async_engine(url, poolclass=NullPool)
    async with engine.begin() as db:
        await db.run_sync(write_old_rows)
    return url, engine


async def test_each_kind_of_task_is_claimed_in_its_turn(old_database):
    (url, engine), clock = old_database, Clock()
    async with open_store(url, clock=clock, lease_s=LEASE) as store:
        async with engine.connect() as db:
            rows = await db.execute(select(tasks.c.id, tasks.c.ready_at, tasks.c.lease_until))
        assert {task_id: tuple(times) for task_id, *times in rows} == {
            task_id: case[4:] for task_id, case in CASES.items()
        }
        worker = await Worker(store).start()
        assert [held.id for held in await worker.claim()] == ["ready early", "timer due", "ready late"]
        clock.now += 60
        assert [held.id for held in await worker.claim()] == ["leased", "leased with a timer", "timer set"]
