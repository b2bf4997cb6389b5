"""Time a month of totals over time, with every task inside that month.

Give the number of tasks (100,000 by default), and add --postgres to use that database. Each task has the one
tally that a task with one claim leaves.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import uvloop
from sqlalchemy import Connection, Text, cast, insert, literal, select, update

from benchmarks.filters import START, fill
from benchmarks.on_noeta import start_store
from noeta_client import Client
from noeta_server.store.db.opening import open_database
from noeta_server.store.db.tables import tallies, tasks
from noeta_server.store.tasks.tallies.counting import OUTCOMES, USAGE
from tests.support.servers.launching import Servers

_DAY_S = 86400
_FIRST_MINUTE, _MINUTES = int(START // 60), 30 * 24 * 60
_END = (_FIRST_MINUTE + _MINUTES) * 60
_MONTH = {"since": _FIRST_MINUTE * 60, "until": _END, "step_seconds": _DAY_S}
CASES: dict[str, dict[str, Any]] = {
    "a month by 5 agents": _MONTH,
    "a month by a label with 1,000 values": _MONTH | {"label": "customer"},
    "a month by a label with a value for each task": _MONTH | {"label": "order"},
    "a day by 5 agents": {"since": _END - _DAY_S, "until": _END, "step_seconds": 1800},
}


def _add_tallies(db: Connection, size: int) -> None:
    key = tasks.c.key
    labels = '{"customer":"c' + cast(key % 1000, Text) + '","order":"o' + cast(key, Text) + '"}'
    db.execute(update(tasks).values(labels=labels))
    row = {name: literal(0) for name in OUTCOMES + USAGE} | {
        "task_key": key,
        "namespace": tasks.c.namespace,
        "minute": _FIRST_MINUTE + (key - 1) * _MINUTES // size,
        "agent": "agent-" + cast(key % 5, Text),
        "model": literal(b"anthropic:claude"),
        "wait": key % 97 * 0.001,
        "tasks_done": literal(1),
        "uncached": key % 4000,
        "output": key % 700,
    }
    db.execute(insert(tallies).from_select(list(row), select(*row.values()).order_by(key)))


async def main(arguments: list[str]) -> None:
    size = next((int(each) for each in arguments if each != "--postgres"), 100_000)
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        url = await servers.start_postgres() if "--postgres" in arguments else f"sqlite:///{folder}/noeta.db"
        await fill(url, size)
        async with open_database(url) as database:
            await database.write(lambda db: _add_tallies(db, size))
        await start_store(servers, url=url)
        async with Client() as client:
            for name, request in CASES.items():
                times = []
                for _ in range(5):
                    started = time.perf_counter()
                    found = await client.activity(**request)
                    times.append(time.perf_counter() - started)
                print(
                    f"{name}: {found.total.tasks_done:,} tasks in {median(times) * 1000:.0f} ms", flush=True
                )


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
