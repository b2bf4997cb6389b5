"""What a backlog costs others: a conversation beside a wave, and a claim from a long queue."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from statistics import median
from typing import Any

from benchmarks.on_noeta import NOETA, start_store
from noeta_client import Client
from noeta_client import v1 as pb
from noeta_client.errors import AgentNotFound
from noeta_server import Agent, WorkflowContext, workflow
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models import ScriptedModel
from noeta_server.store import open_store
from tests.support.servers.launching import Servers
from tests.support.stores import User, Worker, child, ended

WAVE_TASKS, CALL_S, CONVERSATIONS, REPLY_LIMIT_S = 20_000, 1.0, 8, 1.5
BACKLOGS, CLAIM_LIMIT = (3_000, 100_000), 1.3
_CLAIMS, _CLAIM_TASKS, _WAVES, _AT_ONCE = 300, 16, 10, 500
_WAITS = pb.Event(waiting=pb.Waiting(on=pb.WAIT_ON_CHILDREN))


async def _slow_reply(request: ModelRequest) -> str:
    await asyncio.sleep(CALL_S)
    return "Done."


async def _quick_reply(request: ModelRequest) -> str:
    await asyncio.sleep(0.01)
    return "Yes."


slow = Agent("slow", ScriptedModel(_slow_reply))
talker = Agent("talker", ScriptedModel(_quick_reply))


@workflow
async def wave(ctx: WorkflowContext, size: int) -> int:
    return len(await ctx.wave("all", [ctx.task("slow", f"Task {number}") for number in range(size)]))


async def beside_a_wave(servers: Servers, database: str, *flags: str) -> bool:
    """Time every turn of some conversations, from the wave's start to its end, on one runner."""
    await start_store(servers, database)
    servers.start("runner", [*NOETA, "runner", "benchmarks.sharing", *flags])
    times: list[float] = []

    async def converse(task_id: str, pauses: random.Random) -> None:
        while not running.done():
            sent = time.perf_counter()
            await client.send(task_id, "More")
            if (outcome := await client.wait(task_id)).answer != "Yes.":
                raise RuntimeError(f"a turn gave {outcome}")
            times.append(time.perf_counter() - sent)
            # A steady pace would fall into step with the wave's calls.
            await asyncio.sleep(pauses.uniform(0, CALL_S))

    async with Client() as client:
        talks: list[str] = []
        while len(talks) < CONVERSATIONS:
            try:
                talks.append((await client.run("talker", "Hello", config={"one_shot": False})).task_id)
            except AgentNotFound:
                await servers.pause()
        began = time.perf_counter()
        running = asyncio.ensure_future(client.run("wave", str(WAVE_TASKS)))
        await asyncio.gather(*(converse(each, random.Random(at)) for at, each in enumerate(talks)))
        if (outcome := await running).answer != str(WAVE_TASKS):
            raise RuntimeError(f"the wave gave {outcome}")
    times.sort()
    p99 = times[math.ceil(0.99 * len(times)) - 1]
    print("beside_a_wave", *flags, end=": ")
    print(f"{WAVE_TASKS:,} tasks took {time.perf_counter() - began:.0f} s.", end=" ")
    print(f"Of {len(times)} replies, median {median(times):.2f} s, longest {times[-1]:.2f} s,", end=" ")
    print(f"p99 {p99:.2f} s, against a limit of {REPLY_LIMIT_S:g}", flush=True)
    return p99 < REPLY_LIMIT_S


async def full_runner(servers: Servers, database: str) -> bool:
    """A default runner may run out of CPU before it runs out of room. This one always has to free a slot."""
    return await beside_a_wave(servers, database, "--concurrency=256")


class _Backlog:
    """A store whose ready tasks are half roots, and half the children of several waves."""

    def __init__(self, store: Any) -> None:
        self._user, self._worker = User(store), Worker(store, agents=("desk", "other"))
        self._numbers = itertools.count()
        self.times: list[float] = []

    async def fill(self, size: int) -> None:
        await self._worker.start()
        await self._add_roots(_WAVES)
        self._parents = itertools.cycle(await self._worker.claim(_WAVES))
        for _ in range(size // 2 // _AT_ONCE):
            await self._add_roots(_AT_ONCE)
            await self._add_children(_AT_ONCE)

    async def _add_roots(self, count: int) -> None:
        await asyncio.gather(*(self._user.create() for _ in range(count)))

    async def _add_children(self, count: int) -> None:
        children = [child(f"child-{next(self._numbers)}", "other") for _ in range(count)]
        await next(self._parents).append(_WAITS, children=children, keep_claim=True, take=False)

    async def time_a_claim(self) -> None:
        """The claimed tasks are then ended and replaced, so the backlog keeps its size."""
        started = time.perf_counter()
        held = await self._worker.claim(_CLAIM_TASKS)
        self.times.append(time.perf_counter() - started)
        results = await self._worker.send(*(each.entry(ended()) for each in held))
        if len(held) < _CLAIM_TASKS or any(result.HasField("failure") for result in results):
            raise RuntimeError(f"a claim of {len(held)} tasks gave {results}")
        roots = sum(each.claimed.agent == "desk" for each in held)
        await self._add_roots(roots)
        await self._add_children(len(held) - roots)


async def claim_cost(servers: Servers, database: str) -> bool:
    """The stores are in this process, so no RPC dilutes the ratio. They take turns, since speeds drift."""
    async with AsyncExitStack() as stack:
        backlogs = []
        for size in BACKLOGS:
            (folder := servers.folder / str(size)).mkdir()
            url = f"sqlite:///{folder}/noeta.db"
            if database == "postgres":
                servers.folder.chmod(0o711)
                url = await servers.enter_context(Servers(folder)).start_postgres()
            backlogs.append(_Backlog(await stack.enter_async_context(open_store(url))))
            await backlogs[-1].fill(size)
        for _ in range(_CLAIMS):
            for backlog in backlogs:
                await backlog.time_a_claim()
    low, high = (median(backlog.times) for backlog in backlogs)
    print(f"claim_cost: {BACKLOGS[0]:,} ready in {low * 1000:.2f} ms,", end=" ")
    print(f"{BACKLOGS[1]:,} in {high * 1000:.2f} ms: {high / low:.2f} times,", end=" ")
    print(f"against a limit of {CLAIM_LIMIT:g}", flush=True)
    return high <= low * CLAIM_LIMIT


CASES: dict[str, Callable[[Servers, str], Awaitable[bool]]] = {
    "beside_a_wave": beside_a_wave,
    "full_runner": full_runner,
    "claim_cost": claim_cost,
}
