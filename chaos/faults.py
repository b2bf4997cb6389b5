"""A seeded schedule of kills, freezes and database crashes, and its execution."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from chaos.cluster import Cluster

_KILLS_PER_FREEZE = 8
_KILLS_PER_DATABASE_CRASH = 40
# Takeovers pause for a lease after a store starts, so stores must outlive runners for tasks to move.
_WEIGHTS = {"runner": 2, "store": 1}


class Fault(NamedTuple):
    action: str
    target: str
    # In gaps before a kill, and in leases for a freeze.
    length: float = 0


def schedule(seed: int, kills: int, members: Sequence[str], *, database: bool) -> Iterator[Fault]:
    chance = random.Random(seed)
    weights = [_WEIGHTS[name.partition("-")[0]] for name in members]
    for number in range(kills):
        if number % _KILLS_PER_FREEZE == 1:
            yield Fault("freeze", chance.choice(members), chance.uniform(1.5, 4))
        if database and number % _KILLS_PER_DATABASE_CRASH == 4:
            yield Fault("crash", "database")
        yield Fault("kill", chance.choices(members, weights)[0], chance.uniform(0.2, 1.8))


async def inflict(
    cluster: Cluster, faults: Iterator[Fault], gap: float, lease: float, done: Counter[str]
) -> None:
    """Counts each fault in `done` as it happens. Everything is thawed when this ends."""
    frozen: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as background:
        for action, target, length in faults:
            began = time.monotonic()
            if action == "crash":
                done["database crashes"] += 1
                await _uninterrupted(cluster.crash_database)
                continue
            # A freeze is left to end, since it is the thawed process that may try a stale append.
            member = cluster.members[target]
            if target in frozen:
                await frozen.pop(target)
            await cluster.until_ready(member)
            if action == "freeze":
                frozen[target] = background.create_task(member.freeze(length * lease))
            else:
                await asyncio.sleep(began + length * gap - time.monotonic())
                cluster.revive()
                member.kill()
                member.start()
            done[f"{member.role} {action}s"] += 1


async def _uninterrupted(work: Callable) -> None:
    running = asyncio.create_task(work())
    try:
        await asyncio.shield(running)
    finally:
        await running
