"""Noeta with default settings: `noeta store`, `noeta runner`, and the public client in this process."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.driver import RunTask, drive
from benchmarks.servers import LOOPBACK, Servers, free_ports
from benchmarks.workload import MESSAGE_BYTES, noise
from noeta_client import Client

_DEFAULT_MAX_TURNS = 200
_NOETA = [sys.executable, "-m", "noeta_server"]


async def start_store(servers: Servers, database: str = "sqlite") -> None:
    """Start a store, and point this process's environment at it."""
    (port,) = free_ports(1)
    for name in [name for name in os.environ if name.startswith("NOETA_")]:
        del os.environ[name]
    os.environ.update(NOETA_HOME=str(servers.folder / "home"), NOETA_STORE=f"{LOOPBACK}:{port}")
    if database == "postgres":
        os.environ["NOETA_DB"] = await servers.start_postgres()
    servers.start("store", [*_NOETA, "store", f"--listen={LOOPBACK}:{port}"])
    await servers.until_listening(port)


@asynccontextmanager
async def noeta(servers: Servers, database: str) -> AsyncIterator[RunTask]:
    await start_store(servers, database)
    servers.start("runner", [*_NOETA, "runner", "benchmarks.noeta_app"])

    async with Client() as client:

        async def run_task(rounds: int) -> int:
            config = {"max_turns": rounds + 1} if rounds >= _DEFAULT_MAX_TURNS else None
            outcome = await client.run("bench", f"{rounds} {noise(MESSAGE_BYTES)}", config=config)
            if outcome.status != "done":
                raise RuntimeError(f"a task ended {outcome.status}: {outcome.error}")
            return int(outcome.answer.partition(" ")[0])

        while not await client.agents():
            await servers.pause()
        yield run_task


if __name__ == "__main__":
    drive(noeta)
