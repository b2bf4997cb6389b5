"""Stop a task in each state of cases.py, and store the result in a new folder named after a commit.

The code that writes the data is an unpacked copy of that commit:

    git archive COMMIT | tar -x -C TREE
    PYTHONPATH=TREE:. python -P -m tests.releases.upgrade.freeze COMMIT TREE
"""

import asyncio
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import noeta_client
import noeta_server
from noeta_client import Client, codec
from noeta_server.rpc.server import StoreSettings, serve_store

# The frozen commit has these here, and this script runs against that commit.
from noeta_server.runner import Runner, RunnerSettings
from tests.releases.upgrade import world
from tests.releases.upgrade.agents import AGENTS
from tests.releases.upgrade.cases import CASES
from tests.releases.upgrade.workflows import WORKFLOWS, first_draft

# The store's clock stands still at this time. It is long past, so a test needs no clock of its own.
FROZEN_AT = 1_700_000_000.0


class Freezer:
    def __init__(self, client):
        self.client, self.ids = client, {}

    async def create(self, key, text, **config):
        case = CASES[key]
        config["one_shot"] = case.status != "waiting"
        self.ids[key] = await self.client.create(case.agent, text, config=config)

    async def logs(self):
        tasks = await self.client.tasks(limit=None)
        return {task.id: await self.client.events(task.id) for task in tasks}

    async def settle(self):
        """Return once no log is growing. Tasks that hang in an effect give no other sign."""
        earlier = None
        while earlier != (earlier := await self.logs()):
            await asyncio.sleep(1)

    async def before_the_edit(self):
        await self.create("run-edited", "run-edited")
        await self.settle()

    async def with_a_runner(self):
        client, ids = self.client, self.ids
        await self.create("agent-no-input", None)
        await self.create("run-no-input", None)
        await self.create("agent-budget", "agent-budget", budget={"tokens": 1})
        await self.create("run-typed-input", '{"price": 3, "key": "run-typed-input"}')
        for key in CASES:
            if key not in ids and not key.endswith(("-fork", "-never-started")):
                await self.create(key, key)
        await self.settle()
        await client.signal(ids["run-edited"], "unrelated", None)
        await client.send(ids["agent-compacted"], "/compact")
        for number in (1, 2, 3):
            await client.signal(ids["run-signals-queued"], "item", number)
        await client.send(ids["run-signals-queued"], "later")
        ids["agent-fork"] = await client.fork(ids["agent-fork-source"], "More")
        ids["run-fork"] = await client.fork(ids["run-fork-source"])
        await self.settle()

    async def with_no_runner(self):
        client, ids = self.client, self.ids
        for key in ("agent-never-started", "run-never-started"):
            await self.create(key, key)
        for key in ("agent-approval-answered", "run-approval-answered"):
            [request] = await client.pending(ids[key])
            await client.answer(ids[key], request.request_id, "deny", data={"message": "Not today"})
        await client.signal(ids["run-signal-posted"], "go", "run-signal-posted")
        for key in ("agent-cancel-posted", "run-cancel-posted", "run-cancel-posted-in-step"):
            await client.cancel(ids[key])

    async def save(self, target):
        target.mkdir()
        (target / "tasks.json").write_text(json.dumps(self.ids, indent=2) + "\n")
        (target / "effects.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in world.journal))
        (target / "export.jsonl").write_bytes(b"".join([chunk async for chunk in self.client.export()]))
        with (target / "logs.jsonl").open("w", encoding="utf-8") as file:
            for task_id, log in (await self.logs()).items():
                events = [codec.encode(each).decode() for each in log]
                file.writelines(f'{{"task":"{task_id}","recorded":{each}}}\n' for each in events)


async def freeze(target, home):
    async with (
        serve_store(StoreSettings(home, listen="127.0.0.1:0", clock=lambda: FROZEN_AT)) as store,
        Client(store.address, token=store.token) as client,
    ):
        freezer = Freezer(client)
        # The delay keeps a failed model call waiting for its retry until the runner stops.
        settings = RunnerSettings(address=store.address, token=store.token, home=home, retry_delay_s=60)
        async with Runner([*AGENTS, first_draft], settings):
            await freezer.before_the_edit()
        # Leaving the block records nothing and gives back no claim, just as a kill would.
        async with Runner([*AGENTS, *WORKFLOWS], settings):
            await freezer.with_a_runner()
        await freezer.with_no_runner()
        await freezer.save(target)
    with closing(sqlite3.connect(home / "noeta.db")) as database:
        assert database.execute("SELECT 1 FROM snapshots").fetchall(), "no task has a snapshot"
        database.execute("VACUUM INTO ?", (str(target / "noeta.db"),))


if __name__ == "__main__":
    commit, tree = sys.argv[1:]
    for package in (noeta_client, noeta_server):
        assert Path(package.__file__).resolve().is_relative_to(Path(tree).resolve()), package.__file__
    world.freezing = True
    # A runner's identity would otherwise hold this machine's name.
    with tempfile.TemporaryDirectory() as folder, patch("socket.gethostname", return_value="runner"):
        asyncio.run(freeze(Path(__file__).parent / commit, Path(folder)))
