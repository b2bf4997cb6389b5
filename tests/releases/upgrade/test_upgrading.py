"""Tasks that an earlier commit stopped at every kind of wait finish under this one, and repeat no effect.

Each folder here was written by freeze.py with the code of the commit that it is named after. Never edit one.
"""

import asyncio
import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from noeta_client import codec
from tests.releases.upgrade import world
from tests.releases.upgrade.agents import AGENTS
from tests.releases.upgrade.cases import CASES
from tests.releases.upgrade.workflows import WORKFLOWS

STORED = sorted(path.parent for path in Path(__file__).parent.glob("*/noeta.db"))
# This only turns a hang into a failure that names the task.
PATIENCE_S = 60
pytestmark = [
    pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name),
    pytest.mark.parametrize("route", ["database", "export", "export-to-postgres"]),
]


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def store_settings(stored, route, home, request):
    if route == "database":
        shutil.copy(stored / "noeta.db", home)
    return {"db_url": request.getfixturevalue("postgres_url")} if route == "export-to-postgres" else {}


@pytest.fixture
async def ids(stored, route, client):
    """The ids of the root tasks by key, once the store has them."""
    if route != "database":
        with (stored / "export.jsonl").open("rb") as file:
            await client.import_file(file)
    return json.loads((stored / "tasks.json").read_bytes())


async def named_tasks(client, ids):
    """Every task, under its key or, for a descendant, under its root's key, its agent and its id."""
    keys = {task_id: key for key, task_id in ids.items()}
    tasks = await client.tasks(limit=None)
    return {keys.get(task.id) or f"{keys[task.root_id]}/{task.agent} {task.id}": task for task in tasks}


async def problems(client):
    return [problem async for progress in client.verify() for problem in progress.problems]


async def finish(client, task_id, key):
    """Give the task whatever it waits for, and return its status with its answer or error."""
    try:
        async with asyncio.timeout(PATIENCE_S):
            await CASES[key].resume(client, task_id, key)
            while (outcome := await client.wait(task_id)).pending:
                for request in outcome.pending:
                    because = {"data": {"answers": {"why": {"other": "Because"}}}}
                    answer = because if request.prompt == "Why?" else {"decision": "allow"}
                    await client.answer(request.task_id, request.request_id, **answer)
            # A cancel reaches descendants a little after their ancestor has ended.
            for task in await client.tasks(root_id=task_id):
                if task.id != task_id:
                    async for _ in client.watch(task.id, after=task.last_seq):
                        pass
    except TimeoutError:
        return "stuck", [finding.text for finding in await client.explain(task_id)]
    except Exception as error:
        error.add_note(f"while finishing {key}")
        raise
    return outcome.status, outcome.error if outcome.status == "failed" else outcome.answer


async def test_the_logs_read_as_they_were_written(stored, ids, client):
    written = defaultdict(list)
    for line in json_lines(stored / "logs.jsonl"):
        written[line["task"]].append(line["recorded"])
    tasks = await named_tasks(client, ids)
    assert {task.id for task in tasks.values()} == set(written)
    for name, task in tasks.items():
        read = [json.loads(codec.encode(each)) for each in await client.events(task.id)]
        # With no runner up, the store itself may by now have ended a task whose cancel was posted.
        assert (read[: len(written[task.id])] if "cancel" in name else read) == written[task.id], name
    assert await problems(client) == []


@pytest.mark.long
async def test_every_task_finishes_and_no_effect_repeats(stored, ids, client, host, monkeypatch):
    earlier = json_lines(stored / "effects.jsonl")
    monkeypatch.setattr(world, "journal", list(earlier))
    await host(*AGENTS, *WORKFLOWS)
    endings = await asyncio.gather(*(finish(client, task_id, key) for key, task_id in ids.items()))

    later = world.journal[len(earlier) :]
    keys = {entry["effect"]: entry["key"] for entry in earlier}
    again = [entry for entry in later if entry["effect"] in keys]
    repeated = [each["effect"] for each in again if not each["key"] or each["key"] != keys[each["effect"]]]
    assert repeated == []
    assert [name for name, starts in Counter(each["effect"] for each in later).items() if starts > 1] == []
    assert dict(zip(ids, endings, strict=True)) == {
        key: (CASES[key].status, CASES[key].answer) for key in ids
    }
    cancelled = tuple(key for key in ids if CASES[key].status == "cancelled")
    assert [entry["effect"] for entry in later if entry["effect"].startswith(cancelled)] == []
    assert await problems(client) == []
