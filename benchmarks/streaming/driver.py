"""One measurement of one system, in a process of its own, printed as a line of JSON.

A system is a module that passes `drive` a context manager, which gives a Subject.
"""

import asyncio
import json
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.streaming.workload import ROUNDS
from tests.support.servers.launching import LOOPBACK, Servers, free_ports

_DEADLINE_S = 300
_MEMORY_EVERY_S = 0.5


class Load(NamedTuple):
    # Or a framework.
    api: str
    agents: int
    gap_s: float = 0.02
    rounds: int = ROUNDS


class Subject(NamedTuple):
    # Holds one conversation, and raises unless every reply was whole.
    converse: Callable[[], Awaitable[None]]
    # The servers whose CPU is the system's. This process is "driver", and counts alone if there are none.
    servers: tuple[str, ...] = ()
    # What the system counts as it goes. Each is shown for one call.
    counts: Counter[str] | None = None


System = Callable[[Servers, Load], AbstractAsyncContextManager[Subject]]


async def _start_mock(servers: Servers, load: Load) -> None:
    """Start the mock, and point the vendors' usual variables at it."""
    [port] = free_ports(1)
    servers.start("mock", [sys.executable, "-m", "benchmarks.streaming.mock", port, load.gap_s, load.rounds])
    url = f"http://{LOOPBACK}:{port}"
    os.environ.update(OPENAI_BASE_URL=f"{url}/v1", ANTHROPIC_BASE_URL=url, no_proxy=LOOPBACK)
    os.environ.update(OPENAI_API_KEY="unused", ANTHROPIC_API_KEY="unused")
    os.environ.pop("ANTHROPIC_AUTH_TOKEN", None)
    # LangChain reads these: another address for the model, and whether to send traces to its vendor.
    for name in [
        name for name in os.environ if name.startswith(("OPENAI_API_BASE", "LANGCHAIN_", "LANGSMITH_"))
    ]:
        del os.environ[name]
    await servers.until_listening(port)


async def _measure(servers: Servers, subject: Subject, load: Load) -> dict[str, float]:
    peaks = {name: 0 for name in subject.servers if name != "driver"}
    counts = Counter[str]() if subject.counts is None else subject.counts
    counts.clear()
    before, began = servers.cpu_seconds(), time.perf_counter()
    running = asyncio.gather(*(subject.converse() for _ in range(load.agents)))
    while not running.done():
        await asyncio.wait([running], timeout=_MEMORY_EVERY_S)
        peaks = {name: max(peak, servers.memory_bytes(name)) for name, peak in peaks.items()}
    await running
    seconds, after = time.perf_counter() - began, servers.cpu_seconds()
    calls = load.agents * (load.rounds + 1)
    used = {name: (after[name] - before[name]) * 1000 / calls for name in after if name != "mock"}
    return {
        "CPU ms/call": sum(used[name] for name in subject.servers or ("driver",)),
        "s": seconds,
        "at once": int((servers.folder / "mock.log").read_text().split()[-1]),
        **{f"{name} CPU ms/call": each for name, each in used.items() if subject.servers},
        **{f"{name}/call": count / calls for name, count in counts.items()},
        **{f"{name} MB": peak / 1e6 for name, peak in peaks.items()},
    }


async def _run(system: System, load: Load) -> None:
    with tempfile.TemporaryDirectory(prefix="noeta-bench-") as folder, Servers(Path(folder)) as servers:
        async with asyncio.timeout(_DEADLINE_S):
            await _start_mock(servers, load)
            async with system(servers, load) as subject:
                # The first conversation imports and sets up what the calls need, so it is not measured.
                await subject.converse()
                print(json.dumps(await _measure(servers, subject, load)), flush=True)


def drive(system: System) -> None:
    """The command line is API AGENTS GAP_S ROUNDS."""
    api, agents, gap_s, rounds = sys.argv[1:5]
    # The mock holds a connection for each agent.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(_run(system, Load(api, int(agents), float(gap_s), int(rounds))))
