"""The longest that a live call waits while a store works on something large."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import IO

from noeta_client import Client, codec
from noeta_client import v1 as pb
from noeta_client.contract.limits import BLOB_BYTES
from noeta_server import Agent, Runner
from noeta_server.models import ScriptedModel
from tests.support.archives import ENDED, STALLED, Line, archive, children, log

TASKS, EVENTS, BLOBS = 50_000, 200_000, 4
LIMIT_S = 0.5
_PAUSE_S = 0.02

Operation = Callable[[], Awaitable[object]]


def _file(*logs: Iterable[Line]) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.writelines(codec.encode(line) + b"\n" for line in archive(*logs))
    file.seek(0)
    return file


async def _drain(stream: AsyncIterator[object]) -> None:
    async for _ in stream:
        pass


async def large_tree(client: Client, database: str) -> AsyncIterator[tuple[str, Operation]]:
    with _file(log("tree", [ENDED]), children("tree", TASKS, ENDED)) as file:
        yield f"importing a tree of {TASKS:,} tasks", partial(client.import_file, file)
    yield "exporting it", lambda: _drain(client.export("tree"))
    yield "verifying it", lambda: _drain(client.verify())
    if database == "sqlite":
        yield "backing it up", lambda: _drain(client.backup())
    yield "deleting it", partial(client.delete, "tree")


async def live_tree(client: Client, database: str) -> AsyncIterator[tuple[str, Operation]]:
    async def cancel() -> None:
        await client.cancel("live")
        # The first post was the news of the budget.
        while (
            last := await client.get(f"live-{TASKS - 1}")
        ).unread < 2 and last.status < pb.TASK_STATUS_DONE:
            await asyncio.sleep(_PAUSE_S)

    root = log("live", [], config={"budget": {"tokens": 1}})
    with _file(root, children("live", TASKS, STALLED)) as file:
        yield f"importing a tree of {TASKS:,} live tasks", partial(client.import_file, file)
    yield "raising its budget", partial(client.set_budget, "live", tokens=2)
    yield "cancelling it", cancel


async def large_task(client: Client, database: str) -> AsyncIterator[tuple[str, Operation]]:
    called = pb.Event(model_called=pb.ModelCalled(model="m" * 200, attempt=1))
    with _file(log("long", [*[called] * EVENTS, ENDED])) as file:
        yield f"importing a log of {EVENTS:,} events", partial(client.import_file, file)
    blobs = [os.urandom(BLOB_BYTES) for _ in range(BLOBS)]
    puts = [partial(client.put_blob, data, task_id="long") for data in blobs]
    yield f"giving it {BLOBS} of the largest blobs at once", lambda: asyncio.gather(*(put() for put in puts))
    yield "deleting it", partial(client.delete, "long")


CASES = {each.__name__: each for each in (large_tree, live_tree, large_task)}


async def measure(name: str, client: Client, database: str) -> bool:
    """Time a create and a read, over and over, during each operation of a case."""
    async with Runner([Agent("idle", ScriptedModel([]))]):
        await client.create("idle")
    passed = True
    async for what, operation in CASES[name](client, database):
        running, began, longest = asyncio.ensure_future(operation()), time.perf_counter(), 0.0
        while not running.done():
            sent = time.perf_counter()
            task_id = await client.create("idle")
            created = time.perf_counter()
            await client.get(task_id)
            longest = max(longest, created - sent, time.perf_counter() - created)
            await asyncio.sleep(_PAUSE_S)
        await running
        print(f"{name}: {what} took {time.perf_counter() - began:.1f} s, and a live call waited", end=" ")
        print(f"{longest * 1000:,.0f} ms at most, against a limit of {LIMIT_S * 1000:g}", flush=True)
        passed &= longest <= LIMIT_S
    return passed
