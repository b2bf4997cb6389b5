"""A tree of more tasks than one read takes, with long logs among the short, moves and verifies whole."""

import asyncio
import io
import json
import sqlite3
from contextlib import closing

import asyncpg
import pytest

from noeta_server import Agent, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.store.tasks.records.stepping import WINDOW_TASKS
from tests.support.agents import reply
from tests.support.data import exported
from tests.support.waiting import Payments, asked

CHILDREN = WINDOW_TASKS + 10
# The places of a child with a log of several pages, and of one that waits for a person.
LARGE, WAITING = 5, CHILDREN - 3


@workflow
async def crowd(ctx, _):
    agents = {LARGE: "large", WAITING: "payer"}
    return len(await ctx.wave("all", [ctx.task(agents.get(at, "small"), "Go") for at in range(CHILDREN)]))


@pytest.fixture(params=["sqlite", "postgresql"])
def store_settings(request):
    return {"db_url": request.getfixturevalue("postgres_url")} if request.param == "postgresql" else {}


@pytest.fixture
def sql(store_settings, home):
    def on_sqlite(statement):
        with closing(sqlite3.connect(home / "noeta.db", isolation_level=None)) as db:
            db.execute(statement)

    async def on_postgres(statement):
        # Not with psql: a child that is forked while gRPC's threads are busy may crash.
        db = await asyncpg.connect(store_settings["db_url"])
        await db.execute(statement)
        await db.close()

    return on_postgres if store_settings else lambda statement: asyncio.to_thread(on_sqlite, statement)


@pytest.fixture
async def root(client, host):
    """Every child but one has ended, and the run waits for that one."""
    await host(
        crowd,
        Agent("small", ScriptedModel([reply("Done.", output=7)])),
        Agent("large", ScriptedModel([["x" * 600_000, call("absent")]] * 2 + ["Done."])),
        Agent("payer", ScriptedModel([call("pay", amount=1), "Paid."]), tools=[Payments().tool]),
    )
    task_id = await client.create("crowd", "Go", config={"budget": {"tokens": 10**9}})
    await asked(client, task_id)
    ended = 0
    async for recorded in client.watch(task_id):
        ended += sum(item.body.HasField("child_ended") for item in recorded.event.input_taken.items)
        if ended == CHILDREN - 1 and recorded.event.HasField("waiting"):
            break
    return task_id


async def exported_lines(client, task_id):
    lines = (await exported(client, task_id)).splitlines()
    return [json.loads(line) for line in lines]


async def import_lines(client, lines):
    lines = [*lines[:-1], {"end": {"lines": len(lines) - 1}}]
    return await client.import_file(io.BytesIO("\n".join(map(json.dumps, lines)).encode()))


async def verified(client, **options):
    steps = [step async for step in client.verify(**options)]
    assert sum(step.tasks for step in steps) == CHILDREN + 1
    return [(each.task_id, each.rule) for step in steps for each in step.problems]


async def finish(client, root):
    [request] = await asked(client, root)
    await client.answer(request.task_id, request.request_id, "allow")
    assert (await client.wait(root)).answer == str(CHILDREN)


@pytest.mark.long
async def test_it_is_repaired_exported_deleted_and_imported(client, root, sql):
    lines = await exported_lines(client, root)
    ids = [line["task"]["id"] for line in lines if "task" in line]
    assert len(set(ids)) == CHILDREN + 1
    assert await verified(client) == []

    # The first, neighbours, one beside the long log, and the last.
    damaged = [ids[at] for at in (0, 2, 3, LARGE + 2, CHILDREN)]
    await sql(f"UPDATE tasks SET tool_calls = 99 WHERE id IN {tuple(damaged)}")
    expected = [(task_id, "row_differs") for task_id in damaged]
    assert await verified(client) == expected
    assert await verified(client, repair=True) == expected
    assert await verified(client) == []

    await finish(client, root)
    assert (await import_lines(client, lines)).skipped == CHILDREN + 1
    assert await client.delete(root) == CHILDREN + 1
    assert (await import_lines(client, lines)).tasks == CHILDREN + 1
    assert await verified(client) == []
    again = await exported_lines(client, root)
    assert [line for line in again if "task" not in line] == [line for line in lines if "task" not in line]
    await finish(client, root)


@pytest.mark.parametrize("store_settings", [{}])
async def test_an_import_tells_a_parent_of_the_children_that_it_has_not_heard_from(client, root):
    await finish(client, root)
    lines = await exported_lines(client, root)
    await client.delete(root)
    # The root as it was when it first waited, with an empty inbox, and its children as they ended.
    waited = next(at for at, line in enumerate(lines) if line.get("event", {}).get("type") == "Waiting")
    first_child = [at for at, line in enumerate(lines) if "task" in line][1]
    await import_lines(client, lines[: waited + 1] + lines[first_child:])
    assert (await client.wait(root)).answer == str(CHILDREN)
    assert await verified(client) == []
