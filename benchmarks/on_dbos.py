"""DBOS: a workflow for each task and a DBOS step for each step, run in this process.

It is set up for speed: the blocking API, workflows called directly and not through a queue, few threads, no
connection pings, and SQLite in WAL mode. Its pool of 20 connections is larger than the threads can use.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing

from dbos import DBOS

from benchmarks import workload
from benchmarks.driver import Subject, drive
from tests.support.servers.launching import Servers

model_step = DBOS.step()(workload.model_step)
tool_step = DBOS.step()(workload.tool_step)


@DBOS.workflow()
def converse(opening: dict[str, str], rounds: int) -> int:
    history = [opening]
    while True:
        history.append(model_step(history, rounds))
        if not (call := history[-1]["call"]):
            return len(history)
        history.append(tool_step(call))


def configure(url: str) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "db_engine_kwargs": {"pool_pre_ping": False},
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )


@asynccontextmanager
async def dbos_system(servers: Servers, database: str) -> AsyncIterator[Subject]:
    if database == "postgres":
        url, threads = await servers.start_postgres(), 2
    else:
        path = servers.folder / "dbos.sqlite"
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        url, threads = f"sqlite:///{path}", 1
    configure(url)
    DBOS.launch()
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(threads) as pool:

        async def run_task(rounds: int) -> int:
            return await loop.run_in_executor(pool, converse, workload.opening(), rounds)

        async def run_alone(rounds: int) -> int:
            """On this thread, which saves the hand-over to another."""
            return converse(workload.opening(), rounds)

        try:
            yield Subject(servers, run_task, run_alone=run_alone)
        finally:
            DBOS.destroy()


if __name__ == "__main__":
    drive(dbos_system)
