"""Store this release's database and logs under tests/releases/VERSION: `python -m tests.releases.freeze`."""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

from noeta_client import Client, codec
from noeta_server import Runner, RunnerSettings
from noeta_server.rpc.server import StoreSettings, serve_store
from tests.releases.app import AGENTS

# The store's clock stands still at this time.
FROZEN_AT = 1_800_000_000.0


async def fill(client):
    for agent in ("flow", "boss", "asker"):
        await client.run(agent, "Go \0 é", config={"budget": {"tokens": 10_000}})
    await client.wait(await client.create("sleeper", "Go"))
    talker = await client.create("talker", "Go")
    await client.wait(talker)
    await client.send(talker, "/compact")
    await client.wait(talker)
    await client.wait(await client.fork(talker))
    await client.put_schedule("yearly", "0 0 1 1 *", "payer", "Pay")
    return [await client.events(task.id) for task in await client.tasks()]


async def freeze(target, home):
    async with (
        serve_store(StoreSettings(home, listen="127.0.0.1:0", clock=lambda: FROZEN_AT)) as store,
        Client(store.address, token=store.token) as client,
    ):
        # The identity would otherwise hold this machine's name.
        with patch("socket.gethostname", return_value="runner"):
            async with Runner(AGENTS, RunnerSettings(address=store.address, token=store.token, home=home)):
                logs = await fill(client)
    target.mkdir()
    (target / "logs.jsonl").write_bytes(b"".join(codec.encode(each) + b"\n" for log in logs for each in log))
    with closing(sqlite3.connect(home / "noeta.db")) as database:
        database.execute("VACUUM INTO ?", (str(target / "noeta.db"),))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(freeze(Path(__file__).parent / version("noeta-grpc"), Path(folder)))
