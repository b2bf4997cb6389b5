"""Time features at two sizes against a store process, and fail if the larger costs more than it may.

The cases of live_calls.py follow, and fail if a live call waits too long, and then those of sharing.py.
Name cases as arguments to run only those, and add --postgres to use that database.
"""

import asyncio
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import Mock

import uvloop

from benchmarks import live_calls, sharing
from benchmarks.console import seconds_to_open
from benchmarks.on_noeta import create_waiting, start_store
from benchmarks.workload import noise
from noeta_client import Client, Outcome
from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server import Agent, Runner, WorkflowContext, tool, workflow
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models import Model, ReplyStream, ScriptedModel, call
from noeta_server.plugins import Compaction
from noeta_server.sdk.workflow import Workflow
from tests.support.providers import APIS, MockProvider
from tests.support.servers.launching import Servers

# From a client and a size to the seconds that the case took.
Case = Callable[[Client, int], Awaitable[float]]


@tool
async def work() -> str:
    return noise(200)


def _talker(events: int) -> Agent:
    """Its first turn writes about that many events."""

    def reply(request: ModelRequest) -> object:
        return call("work") if request.purpose == "turn" and request.replies < events // 4 else noise(200)

    return Agent("talker", ScriptedModel(reply), tools=[work], plugins=[Compaction(window=20_000)])


async def console(client: Client, events: int) -> float:
    async with Runner([_talker(events)]):
        outcome = await client.run("talker", "Go", config={"max_turns": events, "one_shot": False})
    return await seconds_to_open(outcome.task_id)


async def cold_pickup(client: Client, events: int) -> float:
    """A turn on a runner that has never seen the task. Compaction leaves every size the same context."""
    agent = _talker(events)
    async with Runner([agent]):
        task_id = await client.create("talker", "Go", config={"max_turns": events})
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


async def late_turn(client: Client, early: int, late: int) -> tuple[float, float]:
    """Turns of one tool call in two conversations, from those numbers on.

    Summaries keep their contexts the same. They alternate, so that a busy machine slows both alike.
    """

    def reply(request: ModelRequest) -> object:
        is_asked = request.purpose == "turn" and request.messages[-1].origin == pb.ORIGIN_HUMAN
        return call("work") if is_asked else noise(200)

    async def turn(task_id: str, text: str) -> float:
        started = time.perf_counter()
        if (outcome := await client.ask(task_id, text)).error:
            raise RuntimeError(f"a turn gave {outcome}")
        return time.perf_counter() - started

    async with Runner([Agent("chat", ScriptedModel(reply, context_window=8_000), tools=[work])]):
        times: dict[str, list[float]] = {}
        for number in early, late:
            times[task_id := await client.create("chat")] = []
            for _ in range(1, number):
                await turn(task_id, noise(200))
        for _ in range(51):
            for task_id, each in times.items():
                each.append(await turn(task_id, noise(200)))
                await turn(task_id, "/compact")
    low, high = map(median, times.values())
    return low, high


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


@workflow
async def gathered_tasks(ctx: WorkflowContext, size: int) -> int:
    return len(await asyncio.gather(*(ctx.task("quick", f"Task {number}") for number in range(size))))


async def pause(number: int) -> int:
    await asyncio.sleep(0.1)
    return number


@workflow
async def gathered_steps(ctx: WorkflowContext, size: int) -> int:
    return len(await asyncio.gather(*(ctx.step("pause", pause, number) for number in range(size))))


@workflow
async def replayed(ctx: WorkflowContext, size: int) -> None:
    for first in range(0, size, 100):
        await asyncio.gather(*(ctx.step("double", double, first + place) for place in range(100)))
    await ctx.approval("End?")


async def double(number: int) -> int:
    return 2 * number


async def replay(client: Client, steps: int) -> float:
    """From an answer to the end of a run of that many steps, on a runner that has never seen it."""
    async with Runner([replayed]):
        [request] = (await client.run("replayed", str(steps))).pending
    async with Runner([replayed]):
        started = time.perf_counter()
        await client.answer(request.task_id, request.request_id, "allow")
        await _done(client.wait(request.task_id))
        return time.perf_counter() - started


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


def shaped(tools: list[Any], reply: Callable[[], object], latency_s: float = 0) -> Case:
    """That many tasks at once, each of five rounds with these tools and this reply."""

    async def script(request: ModelRequest) -> object:
        await asyncio.sleep(latency_s)
        return reply() if request.replies < 5 else "Done."

    async def case(client: Client, tasks: int) -> float:
        async with Runner([Agent("shaped", ScriptedModel(script), tools=tools)]):
            started = time.perf_counter()
            await asyncio.gather(*(_done(client.run("shaped", "Go")) for _ in range(tasks)))
            return time.perf_counter() - started

    return case


async def _done(running: Awaitable[Outcome]) -> None:
    if (outcome := await running).status != "done":
        raise RuntimeError(f"a task gave {outcome}")


def blocking(size: int = 200) -> str:
    return noise(size)


async def compaction(client: Client, rounds: int) -> float:
    def reply(request: ModelRequest) -> object:
        return (
            [noise(300), call("work")] if request.purpose == "turn" and request.replies < rounds else "Done."
        )

    async with Runner([Agent("long", ScriptedModel(reply, context_window=8_000), tools=[work])]):
        started = time.perf_counter()
        await _done(client.run("long", "Go", config={"max_turns": rounds + 1}))
        return time.perf_counter() - started


class Streaming(Model):
    """Writes a reply of that many pieces, as fast as the event loop turns."""

    name = "streaming"

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        pieces = int(request.messages[0].content[0].text)
        for _ in range(pieces):
            stream.write("word ")
            await asyncio.sleep(0)
        return pb.ModelResponse(message=text_message("word " * pieces))


async def watched(client: Client, watchers: int, pieces: int) -> float:
    """From a message until every watcher has seen the task end."""

    async def watch(task_id: str, joined: asyncio.Event) -> None:
        async for _ in client.watch(task_id, live_text=True):
            joined.set()

    async with Runner([Agent("streaming", Streaming())]):
        task_id = await client.create("streaming", config={"one_shot": True})
        joins = [asyncio.Event() for _ in range(watchers)]
        watching = asyncio.gather(*(watch(task_id, joined) for joined in joins))
        for joined in joins:
            await joined.wait()
        started = time.perf_counter()
        await client.send(task_id, str(pieces))
        await watching
        return time.perf_counter() - started


def adapter(api: str) -> Case:
    """One call with that many messages, to a mock that answers at once. Only the caller's CPU is counted."""

    async def case(client: Client, messages: int) -> float:
        roles = (pb.ROLE_USER, pb.ROLE_ASSISTANT)
        request = ModelRequest(
            messages=[text_message(noise(600), role=roles[n % 2]) for n in range(messages + 1)]
        )
        with MockProvider() as provider:
            model, times = provider.model(api), []
            for _ in range(7):
                provider.script("Done.")
                started = time.thread_time()
                await model.complete(request, Mock())
                times.append(time.thread_time() - started)
        return median(times)

    return case


_MANY_TOOLS = [tool(blocking, name=f"tool_{number}") for number in range(200)]

# The case, its two sizes, and the most that the larger may cost as a multiple of the smaller.
CASES: dict[str, tuple[Case, int, int, float]] = {
    "cold_pickup": (cold_pickup, 200, 20_000, 3),
    "console": (console, 200, 20_000, 2),
    "def_tools": (shaped([tool(blocking)], lambda: call("blocking")), 20, 200, 15),
    "parallel_calls": (shaped([tool(blocking, read_only=True)], lambda: [call("blocking")] * 8), 20, 200, 15),
    "many_tools": (shaped(_MANY_TOOLS, lambda: call("tool_7")), 20, 200, 15),
    "large_results": (shaped([tool(blocking)], lambda: call("blocking", size=100_000)), 20, 200, 15),
    "slow_model": (shaped([work], lambda: call("work"), latency_s=0.2), 20, 200, 2),
    "compaction": (compaction, 200, 2_000, 15),
    "watchers": (lambda client, size: watched(client, size, 100), 100, 1_000, 15),
    "live_text": (lambda client, size: watched(client, 1, size), 5_000, 50_000, 15),
    **{api: (adapter(api), 100, 1_000, 15) for api in APIS},
    "lists": (lists, 1_000, 100_000, 2),
    "tasks_in_a_wave": (lambda client, size: _timed_run(client, wide, size), 1_000, 10_000, 15),
    "waves_in_sequence": (lambda client, size: _timed_run(client, long, size), 100, 1_000, 15),
    "concurrent_steps": (lambda client, size: _timed_run(client, gathered_steps, size), 1_000, 10_000, 10),
    "gathered_tasks": (lambda client, size: _timed_run(client, gathered_tasks, size), 100, 1_000, 15),
    "replay": (replay, 1_000, 10_000, 15),
}
# These time both sizes together, since their limits are too tight for one run after the other.
_PAIRS = {"late_turn": (late_turn, 1, 2_000, 1.3)}
# The most seconds that the smaller size of a case may take.
_DEADLINES = {"concurrent_steps": 2.0}


async def measure(name: str, database: str) -> bool:
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        if name in sharing.CASES:
            return await sharing.CASES[name](servers, database)
        await start_store(servers, database)
        async with Client() as client:
            if name in live_calls.CASES:
                return await live_calls.measure(name, client, database)
            if name in _PAIRS:
                pair, small, large, limit = _PAIRS[name]
                low, high = await pair(client, small, large)
            else:
                case, small, large, limit = CASES[name]
                low, high = await case(client, small), await case(client, large)
    print(f"{name}: {small:,} in {low * 1000:,.1f} ms, {large:,} in {high * 1000:,.1f} ms:", end=" ")
    print(f"{high / low:.1f} times, against a limit of {limit:g}", flush=True)
    if late := low > _DEADLINES.get(name, low):
        print(f"{name}: {small:,} must take under {_DEADLINES[name]:g} s", flush=True)
    return high <= low * limit and not late


async def main(arguments: list[str]) -> bool:
    names = [each for each in arguments if each != "--postgres"]
    database = "postgres" if "--postgres" in arguments else "sqlite"
    every = [*CASES, *_PAIRS, *live_calls.CASES, *sharing.CASES]
    return all([await measure(name, database) for name in names or every])


if __name__ == "__main__":
    sys.exit(not uvloop.run(main(sys.argv[1:])))
