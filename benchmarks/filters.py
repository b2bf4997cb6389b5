"""Time one page of each kind of filter among many tasks, and fail if any takes 50 ms or more.

Give the number of tasks (1,000,000 by default), and add --postgres to use that database. The rows are copied
from one real task inside the database, since creating them one by one would take many minutes.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import uvloop
from sqlalchemy import BigInteger, Connection, Text, case, cast, delete, func, insert, literal, select, true

from benchmarks.on_noeta import start_store
from noeta_client import Client
from noeta_client import v1 as pb
from noeta_server.store import Caller, open_store
from noeta_server.store.db import tables
from noeta_server.store.db.opening import open_database
from noeta_server.store.db.tables import BLOCK_KEYS
from noeta_server.store.tasks.records import terms
from tests.support.servers.launching import Servers

LIMIT_S = 0.05
# Task number n is created n seconds after this.
START = 1_600_000_000.0
_AT_ONCE = 100_000
# Each label and word is on every nth task, and `rare` stands for ten tasks in all.
_LABELS = {("plan", "free"): 2, ("region", "eu"): 7, ("customer", "c41"): 1009}
_WORDS = {"the": 1, "order": 3, "kettle": 997}


async def fill(url: str, size: int) -> None:
    caller = Caller("admin", "default")
    async with open_store(url) as store:
        runner = pb.RunnerIdentity(id="filler", incarnation=1)
        await store.register(caller, pb.RegisterRequest(runner=runner, agents=[pb.AgentInfo(name="desk")]))
        await store.create(caller, pb.CreateRequest(agent="desk"))
        await store.janitor.indexer.catch_up()
    async with open_database(url) as database:
        for first in range(2, size + 1, _AT_ONCE):
            await database.write(partial(_copy, first=first, last=min(size, first + _AT_ONCE - 1), size=size))
        await database.write(_note_times)


def _copy(db: Connection, first: int, last: int, size: int) -> None:
    tasks = tables.tasks
    numbers = select(cast(literal(first), BigInteger).label("n")).cte(recursive=True)
    n = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < last)).c.n
    own = {
        "key": n,
        "id": cast(n + 10**12, Text),
        "created_at": n + START,
        "status": case((n % 5003 == 0, pb.TASK_STATUS_FAILED), else_=pb.TASK_STATUS_DONE),
        "title": literal(b"Where is the order that I placed last week?"),
    }
    copies = select(*(own.get(each.name, each) for each in tasks.c)).join_from(tasks, n.table, true())
    db.execute(insert(tasks).from_select(list(tasks.c), copies.where(tasks.c.key == 1)))
    labels, words = _LABELS | {("customer", "rare"): size // 10}, _WORDS | {"rare": size // 10}
    steps = [(terms.for_labels("default", dict([label])), step) for label, step in labels.items()]
    steps += [(terms.for_words("default", word), step) for word, step in words.items()]
    for (term,), step in steps:
        chosen = select(tasks.c.key, literal(term, BigInteger)).where(
            tasks.c.key.between(first, last), tasks.c.key % step == 0
        )
        db.execute(insert(tables.terms).from_select(["task_key", "term"], chosen))


def _note_times(db: Connection) -> None:
    tasks = tables.tasks.c
    block = (tasks.key // BLOCK_KEYS).label("block")
    times = select(tasks.namespace, block, func.min(tasks.created_at), func.max(tasks.created_at))
    db.execute(delete(tables.key_blocks))
    db.execute(
        insert(tables.key_blocks).from_select(
            list(tables.key_blocks.c), times.group_by(tasks.namespace, "block")
        )
    )


def cases(size: int) -> dict[str, dict[str, Any]]:
    free, middle = {"plan": "free"}, START + size // 2
    return {
        "a common label": {"labels": free},
        "a rare label": {"labels": {"customer": "rare"}},
        "a common word": {"text": "The"},
        "a rare word": {"text": "rare"},
        "since long ago": {"since": START},
        "until long ago": {"until": START + 500},
        "a minute in the middle": {"since": middle, "until": middle + 60},
        "two common labels": {"labels": free | {"region": "eu"}},
        "a common label and common words": {"labels": free, "text": "the order"},
        "a common label and a rare word": {"labels": free, "text": "rare"},
        "a customer and a common word": {"labels": {"customer": "c41"}, "text": "order"},
        "a common label and a rare status": {"labels": free, "statuses": ["failed"]},
        "a common word and an old time": {"text": "the", "until": middle},
        "everything": {
            "labels": free,
            "text": "the kettle",
            "agent": "desk",
            "statuses": ["done"],
            "until": middle,
        },
    }


async def main(arguments: list[str]) -> bool:
    size = next((int(each) for each in arguments if each != "--postgres"), 1_000_000)
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        url = await servers.start_postgres() if "--postgres" in arguments else f"sqlite:///{folder}/noeta.db"
        started = time.perf_counter()
        await fill(url, size)
        print(f"{size:,} tasks stored in {time.perf_counter() - started:.0f} s", flush=True)
        await start_store(servers, url=url)
        async with Client() as client:
            return all([await _measure(client, name, where) for name, where in cases(size).items()])


async def _measure(client: Client, name: str, where: dict[str, Any]) -> bool:
    times = []
    for _ in range(15):
        started = time.perf_counter()
        found = await client.tasks(**where)
        times.append(time.perf_counter() - started)
    print(f"{name}: {len(found)} tasks in {median(times) * 1000:.1f} ms", flush=True)
    return bool(found) and median(times) < LIMIT_S


if __name__ == "__main__":
    sys.exit(not uvloop.run(main(sys.argv[1:])))
