"""One measurement of one system, in a process of its own, printed as a line of JSON."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import uvloop

from benchmarks.servers import Servers
from benchmarks.workload import steps

# Runs one task of that many rounds, and returns the length of its conversation.
RunTask = Callable[[int], Awaitable[int]]
# Starts a system on the named database.
System = Callable[[Servers, str], AbstractAsyncContextManager[RunTask]]

_DEADLINE_S = 300


async def _checked(run_task: RunTask, rounds: int) -> None:
    if (messages := await run_task(rounds)) != steps(rounds) + 1:
        raise RuntimeError(f"a task of {rounds} rounds ended with {messages} messages")


async def _all_at_once(run_task: RunTask, tasks: int, rounds: int) -> float:
    began = time.perf_counter()
    await asyncio.gather(*(_checked(run_task, rounds) for _ in range(tasks)))
    return (time.perf_counter() - began) / (tasks * steps(rounds))


async def _one_by_one(run_task: RunTask, tasks: int, rounds: int) -> float:
    return statistics.median([await _all_at_once(run_task, 1, rounds) for _ in range(tasks)])


# Each returns seconds per step.
MODES = {"run": _all_at_once, "solo": _one_by_one}


async def _measure(system: System, database: str, mode: str, tasks: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory(prefix="noeta-bench-") as folder, Servers(Path(folder)) as servers:
        async with asyncio.timeout(_DEADLINE_S), system(servers, database) as run_task:
            await _all_at_once(run_task, tasks=4, rounds=2)
            before = servers.cpu_seconds()
            step_s = await MODES[mode](run_task, tasks, rounds)
            after = servers.cpu_seconds()
    cpu = {name: (after[name] - before[name]) / (tasks * steps(rounds)) for name in after}
    print(json.dumps({"step_s": step_s, "cpu_s_per_step": cpu}), flush=True)


def drive(system: System) -> None:
    """The command line is DATABASE MODE TASKS ROUNDS."""
    database, mode, tasks, rounds = sys.argv[1:]
    uvloop.run(_measure(system, database, mode, int(tasks), int(rounds)))
