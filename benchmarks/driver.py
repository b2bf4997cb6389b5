"""One measurement of one system, in a process of its own, printed as a line of JSON."""

import asyncio
import json
import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import uvloop

from benchmarks import workload
from tests.support.servers.launching import Servers

Figures = dict[str, Any]
_DEADLINE_S = 900
_NETSTAT = Path("/proc/net/netstat")


@dataclass
class Subject:
    """A system under test. Only the first member is needed for `run` and `solo`."""

    servers: Servers
    # Runs one task of that many rounds, and returns the length of its conversation.
    run: Callable[[int], Awaitable[int]]
    # Starts a task that waits for a person, and returns what `wake` needs.
    park: Any = None
    # Answers it, and returns time.monotonic() as its next step saw it.
    wake: Any = None
    # Sends SIGKILL to the process that runs tasks, and starts it again.
    restart_worker: Any = None
    disk_bytes: Callable[[], int] = lambda: 0
    # Like `run`, but as a workflow's steps. A peer with no agent loop of its own does that in `run`.
    run_workflow: Callable[[int], Awaitable[int]] | None = None
    # Like `run`, for a system that has a faster way to run a task when no other is running.
    run_alone: Callable[[int], Awaitable[int]] | None = None
    # Further modes that only this system has.
    modes: dict[str, Any] = field(default_factory=dict)


async def _checked(subject: Subject, rounds: int) -> None:
    if (messages := await subject.run(rounds)) != workload.steps(rounds) + 1:
        raise RuntimeError(f"a task of {rounds} rounds ended with {messages} messages")


async def _wave(subject: Subject, tasks: int, rounds: int) -> None:
    await asyncio.gather(*(_checked(subject, rounds) for _ in range(tasks)))


async def run(subject: Subject, tasks: int, rounds: int, seconds: float = 0) -> Figures:
    """Every task at once, in one wave after another until `seconds` have passed."""
    disk, before, began = subject.disk_bytes(), subject.servers.cpu_seconds(), time.perf_counter()
    waves, elapsed = 0, 0.0
    while not waves or elapsed < seconds:
        await _wave(subject, tasks, rounds)
        waves, elapsed = waves + 1, time.perf_counter() - began
    after, steps = subject.servers.cpu_seconds(), waves * tasks * workload.steps(rounds)
    return {
        "steps/s": steps / elapsed,
        "s": elapsed / waves,
        "disk/payload": (subject.disk_bytes() - disk) / (waves * tasks * workload.payload_bytes(rounds)),
        **{f"{name} CPU µs/step": (after[name] - before[name]) / steps * 1e6 for name in after},
    }


async def solo(subject: Subject, tasks: int, rounds: int) -> Figures:
    """One task at a time."""
    subject = replace(subject, run=subject.run_alone or subject.run)
    times = []
    for _ in range(tasks):
        began = time.perf_counter()
        await _checked(subject, rounds)
        times.append(time.perf_counter() - began)
    return {"ms/step": statistics.median(times) / workload.steps(rounds) * 1000}


async def wake_times(subjects: Sequence[Subject], tasks: int) -> list[list[float]]:
    """For each subject in turn, the milliseconds from answering a parked task until its next step starts."""
    parked = [[await subject.park() for subject in subjects] for _ in range(tasks)]
    await asyncio.sleep(1)
    times: list[list[float]] = [[] for _ in subjects]
    for handles in parked:
        for subject, handle, taken in zip(subjects, handles, times, strict=True):
            await asyncio.sleep(random.uniform(0.02, 0.04))
            began = time.monotonic()
            taken.append((await subject.wake(handle) - began) * 1000)
    return times


async def wake(subject: Subject, tasks: int, rounds: int) -> Figures:
    [times] = await wake_times([subject], tasks)
    return {"median ms": statistics.median(times), "p99 ms": sorted(times)[math.ceil(0.99 * tasks) - 1]}


async def crash(subject: Subject, tasks: int, rounds: int) -> Figures:
    """From the worker's death, half-way through, until every task has finished."""
    journal = Path(workload.JOURNAL or "")
    journal.write_text("")
    running = asyncio.gather(*(_checked(subject, rounds) for _ in range(tasks)))
    while len(journal.read_text().splitlines()) < tasks * rounds // 2:
        await subject.servers.pause()
    began = time.perf_counter()
    subject.restart_worker()
    await running
    effects = journal.read_text().splitlines()
    return {"s": time.perf_counter() - began, "tools run twice": len(effects) - len(set(effects))}


def _listen_overflows() -> int:
    """How many connections Linux has dropped because a listen queue was full. Other systems give 0."""
    if not _NETSTAT.exists():
        return 0
    names, values = (line.split() for line in _NETSTAT.read_text().splitlines() if line.startswith("TcpExt:"))
    return int(values[names.index("ListenOverflows")])


@contextmanager
def no_listen_overflows() -> Iterator[None]:
    """A dropped connection is tried again after a second, which would be counted as the system's own time."""
    before = _listen_overflows()
    yield
    if dropped := _listen_overflows() - before:
        raise RuntimeError(f"ListenOverflows rose by {dropped} during the trial, so its figures are unfair")


_MODES = {mode.__name__: mode for mode in (solo, wake, crash)}
System = Callable[[Servers, str], AbstractAsyncContextManager[Subject]]


async def _warm_and_measure(subject: Subject, mode: str, tasks: int, rounds: int, seconds: float) -> Figures:
    if mode == "workflow":
        subject, mode = replace(subject, run=subject.run_workflow or subject.run), "run"
    if mode in subject.modes:
        # These modes build their own load, and repeat their measurement.
        await _wave(subject, tasks=4, rounds=2)
    else:
        await (solo if mode == "solo" else _wave)(subject, tasks, rounds)
    with no_listen_overflows():
        if mode == "run":
            return await run(subject, tasks, rounds, seconds)
        return await (_MODES | subject.modes)[mode](subject, tasks, rounds)


async def _measure(system: System, database: str, mode: str, tasks: int, rounds: int, seconds: float) -> None:
    with tempfile.TemporaryDirectory(prefix="noeta-bench-") as folder, Servers(Path(folder)) as servers:
        async with asyncio.timeout(_DEADLINE_S), system(servers, database) as subject:
            figures = await _warm_and_measure(subject, mode, tasks, rounds, seconds)
    print(json.dumps(figures), flush=True)


def drive(system: System) -> None:
    """The command line is DATABASE MODE TASKS ROUNDS SECONDS."""
    database, mode, tasks, rounds, seconds = sys.argv[1:]
    uvloop.run(_measure(system, database, mode, int(tasks), int(rounds), float(seconds)))
