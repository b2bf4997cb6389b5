"""Time features at two sizes against a store process, and fail if the larger costs more than it may.

Name cases as arguments to run only those.
"""

import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.on_noeta import start_store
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


# The case, its two sizes, and the most that the larger may cost as a multiple of the smaller.
CASES: dict[str, tuple[Case, int, int, float]] = {
    "cold_pickup": (cold_pickup, 200, 20_000, 3),
    "tasks_in_a_wave": (lambda client, size: _timed_run(client, wide, size), 1_000, 10_000, 15),
    "waves_in_sequence": (lambda client, size: _timed_run(client, long, size), 100, 1_000, 15),
}


async def main(names: list[str]) -> bool:
    passed = True
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        await start_store(servers)
        async with Client() as client:
            for name in names or CASES:
                case, small, large, limit = CASES[name]
                low, high = await case(client, small), await case(client, large)
                passed &= high <= low * limit
                print(
                    f"{name}: {small:,} in {low * 1000:,.1f} ms, {large:,} in {high * 1000:,.1f} ms:", end=" "
                )
                print(f"{high / low:.1f} times, against a limit of {limit:g}", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(not uvloop.run(main(sys.argv[1:])))
