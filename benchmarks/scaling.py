"""Time features at two sizes against a store process, and fail if the larger costs more than it may.

Name cases as arguments to run only those.
"""

import asyncio
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.on_noeta import create_waiting, start_store
from benchmarks.servers import Servers
from benchmarks.workload import noise
from noeta_client import Client
from noeta_server import Agent, WorkflowContext, tool, workflow
from noeta_server.kernel.request import ModelRequest
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Compaction
from noeta_server.runner import Runner
from noeta_server.workflows import Workflow

# From a client and a size to the seconds that the case took.
Case = Callable[[Client, int], Awaitable[float]]


@tool
async def work() -> str:
    return noise(200)


async def cold_pickup(client: Client, events: int) -> float:
    """A turn on a runner that has never seen the task. Compaction leaves every size the same context."""
    rounds = events // 4

    def reply(request: ModelRequest) -> object:
        return call("work") if request.purpose == "turn" and request.replies < rounds else noise(200)

    agent = Agent("talker", ScriptedModel(reply), tools=[work], plugins=[Compaction(window=20_000)])
    async with Runner([agent]):
        task_id = await client.create("talker", "Go", config={"max_turns": rounds + 1})
        await client.wait(task_id)
        await client.send(task_id, "/compact")
        await client.wait(task_id)
    times = []
    for _ in range(5):
        async with Runner([agent]):
            await client.run("talker", "Warm the connection", config={"max_turns": 1})
            started = time.perf_counter()
            await client.send(task_id, "More")
            await client.wait(task_id)
            times.append(time.perf_counter() - started)
    return median(times)


async def _timed_run(client: Client, flow: Workflow, size: int) -> float:
    async with Runner([flow, Agent("quick", ScriptedModel(["Done."]))]):
        started = time.perf_counter()
        outcome = await client.run(flow.name, str(size))
        if outcome.answer != str(size):
            raise RuntimeError(f"{flow.name} gave {outcome}")
        return time.perf_counter() - started


@workflow
async def wide(ctx: WorkflowContext, size: int) -> int:
    return len(await ctx.wave("all", [ctx.task("quick", f"Task {number}") for number in range(size)]))


@workflow
async def long(ctx: WorkflowContext, size: int) -> int:
    return sum([len(await ctx.wave(f"wave {number}", [ctx.task("quick", "Go")])) for number in range(size)])


@tool(approval=True)
async def gated() -> str:
    return ""


async def fill(client: Client, size: int) -> None:
    """Bring the store up to `size` waiting tasks, of which the oldest 100 wait for an approval."""
    async with Runner(
        [Agent("asker", ScriptedModel([call("gated")]), tools=[gated]), Agent("idle", ScriptedModel([]))]
    ):
        present = len(await client.tasks(limit=None))
        await asyncio.gather(*(client.run("asker", "Go") for _ in range(present, 100)))
        await create_waiting(client, "idle", size - max(present, 100))


async def lists(client: Client, size: int) -> float:
    """A first page under each filter, and the open requests."""
    await fill(client, size)
    times = []
    for _ in range(9):
        started = time.perf_counter()
        for where in (
            {},
            {"statuses": ["failed"]},
            {"agent": "asker"},
            {"roots_only": True},
            {"unknown_outcomes": True},
        ):
            await client.tasks(**where)
        await client.pending()
        times.append(time.perf_counter() - started)
    return median(times)


# The case, its two sizes, and the most that the larger may cost as a multiple of the smaller.
CASES: dict[str, tuple[Case, int, int, float]] = {
    "cold_pickup": (cold_pickup, 200, 20_000, 3),
    "lists": (lists, 1_000, 100_000, 2),
    "tasks_in_a_wave": (lambda client, size: _timed_run(client, wide, size), 1_000, 10_000, 15),
    "waves_in_sequence": (lambda client, size: _timed_run(client, long, size), 100, 1_000, 15),
}


async def measure(name: str) -> bool:
    case, small, large, limit = CASES[name]
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        await start_store(servers)
        async with Client() as client:
            low, high = await case(client, small), await case(client, large)
    print(f"{name}: {small:,} in {low * 1000:,.1f} ms, {large:,} in {high * 1000:,.1f} ms:", end=" ")
    print(f"{high / low:.1f} times, against a limit of {limit:g}", flush=True)
    return high <= low * limit


async def main(names: list[str]) -> bool:
    return all([await measure(name) for name in names or CASES])


if __name__ == "__main__":
    sys.exit(not uvloop.run(main(sys.argv[1:])))
