"""Noeta with default settings: `noeta store`, `noeta runner`, and the public client in this process."""

import asyncio
import os
import pickle
import sqlite3
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from statistics import median

import grpc

from benchmarks import bare_stream, driver
from benchmarks.driver import Figures, Subject, drive
from benchmarks.workload import MESSAGE_BYTES, noise
from noeta_client import Client, Outcome
from noeta_client import v1 as pb
from noeta_client.connection import find_target
from noeta_client.v1.store_service_pb2_grpc import StoreServiceStub
from tests.support.servers.launching import LOOPBACK, Servers, free_ports

_DEFAULT_MAX_TURNS = 200
_TURNS = 15
NOETA = [sys.executable, "-m", "noeta_server"]


async def start_store(servers: Servers, database: str = "sqlite", url: str = "") -> None:
    """Start a store on a new database or the one at `url`, and point this process's environment at it."""
    port, http = free_ports(2)
    for name in [name for name in os.environ if name.startswith("NOETA_")]:
        del os.environ[name]
    os.environ.update(
        NOETA_HOME=str(servers.folder / "home"),
        NOETA_STORE=f"{LOOPBACK}:{port}",
        NOETA_HTTP=f"{LOOPBACK}:{http}",
    )
    if url or database == "postgres":
        os.environ["NOETA_DB"] = url or await servers.start_postgres()
    servers.start("store", [*NOETA, "store", f"--listen={LOOPBACK}:{port}"])
    await servers.until_listening(port)


def opening(rounds: int) -> str:
    return f"{rounds} {noise(MESSAGE_BYTES)}"


def conversation_length(outcome: Outcome) -> int:
    if outcome.status != "done":
        raise RuntimeError(f"a task ended {outcome.status}: {outcome.error}")
    return int(outcome.answer.partition(" ")[0])


async def create_waiting(client: Client, agent: str, count: int) -> None:
    """Tasks that wait for their first message."""
    for start in range(0, count, 500):
        await asyncio.gather(*(client.create(agent) for _ in range(min(500, count - start))))


async def _crowded(client: Client, subject: Subject, waiting: int, rounds: int) -> Figures:
    """Measured in turn with a second, empty system, since a machine's speed drifts within seconds."""
    await create_waiting(client, "bench", waiting)
    (folder := subject.servers.folder / "empty").mkdir()
    rates: tuple[list[float], list[float]] = [], []
    with Servers(folder) as servers:
        async with noeta(servers, "sqlite") as empty:
            for _ in range(_TURNS):
                for side, each in enumerate((subject, empty)):
                    rates[side].append((await driver.run(each, 200, rounds))["steps/s"])
            wakes = await driver.wake_times((subject, empty), 100)
    return {
        "steps/s": median(rates[0]),
        "when empty": median(rates[1]),
        "wake ms": median(wakes[0]),
        "wake ms when empty": median(wakes[1]),
        "store MB": subject.servers.memory_bytes("store") / 1e6,
    }


async def _read(client: Client, subject: Subject, tasks: int, rounds: int) -> Figures:
    """Both streams are read by the same code, which parses each page."""
    await subject.run(rounds)
    [task], target, (port,) = await client.tasks(limit=1), find_target(), free_ports(1)
    async with (
        grpc.aio.insecure_channel(target.address) as ours,
        grpc.aio.insecure_channel(f"{LOOPBACK}:{port}") as bare,
    ):
        events = partial(
            StoreServiceStub(ours).Events, pb.EventsRequest(task_id=task.id), metadata=target.metadata
        )
        pages = subject.servers.folder / "pages"
        pages.write_bytes(pickle.dumps([page.SerializeToString() async for page in events()]))
        subject.servers.start("bare", [sys.executable, bare_stream.__file__, f"{LOOPBACK}:{port}", pages])
        await subject.servers.until_listening(port)
        floor = partial(
            bare.unary_stream(bare_stream.METHOD, response_deserializer=pb.EventsResponse.FromString), b""
        )
        rates: dict[str, list[float]] = {"events/s": [], "bare stream": []}
        for _ in range(7):
            for found, stream in zip(rates.values(), (events, floor), strict=True):
                began = time.perf_counter()
                found.append(
                    sum([len(each.page.events) async for each in stream()]) / (time.perf_counter() - began)
                )
    return {name: median(found) for name, found in rates.items()}


@asynccontextmanager
async def noeta(servers: Servers, database: str) -> AsyncIterator[Subject]:
    await start_store(servers, database)
    servers.start("runner", [*NOETA, "runner", "benchmarks.noeta_app"])

    async with Client() as client:

        async def run(rounds: int) -> int:
            config = {"max_turns": rounds + 1} if rounds >= _DEFAULT_MAX_TURNS else None
            return conversation_length(await client.run("bench", opening(rounds), config=config))

        async def run_workflow(rounds: int) -> int:
            return conversation_length(await client.run("converse", opening(rounds)))

        async def wake(parked: Outcome) -> float:
            await client.answer(parked.task_id, parked.pending[0].request_id, decision="allow")
            return float((await client.wait(parked.task_id)).answer)

        def disk_bytes() -> int:
            """Without the write-ahead log."""
            with closing(sqlite3.connect(servers.folder / "home" / "noeta.db")) as db:
                return int(
                    db.execute(
                        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                    ).fetchone()[0]
                )

        while not await client.agents():
            await servers.pause()
        modes = {"crowded": partial(_crowded, client), "read": partial(_read, client)}
        park, restart = partial(client.run, "parked", "Go"), partial(servers.restart, "runner")
        size = disk_bytes if database == "sqlite" else int
        yield Subject(servers, run, park, wake, restart, size, run_workflow, modes=modes)


if __name__ == "__main__":
    drive(noeta)
