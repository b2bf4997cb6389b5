"""What clients, the command line and operators see of a blocked task. The runner is played by hand."""

import asyncio
import io
import sqlite3
from contextlib import closing

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.telemetry.metrics import serve_metrics
from tests.support.data import exported, problems
from tests.support.servers.scraping import scrape
from tests.support.servers.wire import taken
from tests.support.stores import blocked, child


@pytest.fixture
def metrics_address():
    with serve_metrics("127.0.0.1:0") as served:
        yield served


@pytest.fixture
def store_settings(metrics_address):
    return {}


async def test_a_wait_returns_when_a_descendant_blocks(client, wire, metrics_address):
    root = await wire.claim_new(text="Hi")
    await wire.append(root, taken(root), children=[child("kid")], intent=[pb.Event(waiting={"on": 4})])
    updates = client.follow(root.task_id)
    await anext(updates)
    await wire.append(await wire.claim(), intent=[blocked()])
    *_, outcome = [each async for each in updates]
    assert (outcome.status, outcome.blocked.task_id) == ("waiting", "kid")

    assert [task.id for task in await client.tasks(blocked=True)] == ["kid"]
    finding = (await client.explain(root.task_id))[1]
    assert (finding.kind, finding.task_id) == (pb.FINDING_KIND_BLOCKED, "kid")
    assert "other arguments" in finding.text and "noeta resume kid --rerun" in finding.remedy
    gauges = await asyncio.to_thread(scrape, metrics_address)
    assert [gauges["noeta_blocked_tasks", cause] for cause in ("replay_conflict", "replay_error")] == [1, 0]

    with pytest.raises(errors.InvalidRequest, match="not both"):
        await client.resume("kid", reuse=True, rerun=True)
    with pytest.raises(errors.InvalidRequest, match="not both"):
        await client.cancel("kid", turn_only=True, force=True)
    await client.resume("kid", rerun=True)
    with pytest.raises(errors.NotBlocked):
        await client.resume("kid")
    kid = await wire.claim()
    await wire.append(kid, taken(kid))
    entries = {entry["type"]: entry["payload"] for entry in await client.catalog("kid")}
    assert entries["Blocked"]["cause"] == "replay_conflict"
    assert entries["ResumeRequested"]["choice"] == "rerun" and entries["ResumeRequested"]["by"]


@pytest.mark.parametrize("resumed", [False, True])
async def test_a_block_survives_a_lost_row_and_an_export(server, client, wire, home, resumed):
    task = await wire.claim_new(text="Hi")
    # It names the live runner's version. The store would offer that runner a task that another had blocked.
    await wire.append(task, intent=[blocked(version="1")])
    if resumed:
        await client.resume(task.task_id)
    before, archive = await client.get(task.task_id), await exported(client)
    assert before.HasField("blocked") != resumed

    def lose_rows():
        with closing(sqlite3.connect(home / "noeta.db", isolation_level=None)) as db:
            db.execute("DELETE FROM tasks")

    await asyncio.to_thread(lose_rows)
    assert [each.repaired for each in await problems(client, repair=True)] == [True]
    await server._store.janitor.reroute()
    assert await client.get(task.task_id) == before

    await client.cancel(task.task_id, force=True)
    await wire.finish(await wire.claim(), "")
    await client.delete(task.task_id)
    await client.import_file(io.BytesIO(archive))
    assert await client.get(task.task_id) == before and await problems(client) == []


async def test_the_command_line_says_why_and_resumes(wire, noeta):
    running = asyncio.create_task(noeta("run", "--agent", "desk", "Hi"))
    task = await wire.claim()
    await wire.append(task, intent=[blocked()])
    code, said = await running
    assert code == 3 and "other arguments" in said and f"noeta resume {task.task_id} --reuse" in said
    (_, shown), (_, listed) = await asyncio.gather(noeta("show", task.task_id), noeta("tasks", "--blocked"))
    assert "It is blocked (replay_conflict)" in shown and "waiting (blocked)" in listed

    assert (await noeta("resume", task.task_id[:8], "--reuse"))[0] == 0
    assert (await noeta("cancel", task.task_id, "--force"))[0] == 0
    _, resume, cancel = (await wire.claim()).unread.items
    assert resume.body.resume.choice == pb.RESUME_CHOICE_REUSE and cancel.body.cancel.force
