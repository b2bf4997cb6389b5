"""A seeded schedule of kills, freezes and database crashes, and its execution."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from chaos.cluster import Cluster, Member

_KILLS_PER_FREEZE = 16
_GAPS_PER_DATABASE_CRASH = 160
# Takeovers pause for a lease after a store starts, so stores must outlive runners for tasks to move.
_WEIGHTS = {"runner": 11, "store": 1}
# As shares of the mean. Short lives end amid claims and first steps, and long ones let tasks finish.
_LIVES = {"runner": (0.2, 0.4, 0.4, 0.6, 0.6, 3.8), "store": (0.2, 1, 1.8)}


class Fault(NamedTuple):
    # How long the server is left alone first, once it is ready.
    after_s: float
    # Zero for a kill.
    frozen_s: float = 0


def schedule(
    seed: int, kills: int, members: Sequence[str], gap: float, lease: float
) -> dict[str, list[Fault]]:
    """Each member's faults. They run side by side, so that several members are often down at once."""
    chance = random.Random(seed)
    weights = {name: _WEIGHTS[name.partition("-")[0]] for name in members}
    plan: dict[str, list[Fault]] = {name: [] for name in members}
    for number in range(kills):
        (name,) = chance.choices(members, list(weights.values()))
        life = (
            gap
            * sum(weights.values())
            / weights[name]
            * chance.choice(_LIVES[name.partition("-")[0]])
            * chance.uniform(0.5, 1.5)
        )
        if number % _KILLS_PER_FREEZE == 1:
            plan[name].append(Fault(life / 2, chance.uniform(1.2, 2.5) * lease))
        plan[name].append(Fault(life))
    return plan


async def inflict(cluster: Cluster, plan: dict[str, list[Fault]], gap: float, done: Counter[str]) -> None:
    """Counts each fault in `done` as it happens. Nothing is left frozen, nor the database down."""
    over = asyncio.Event()
    crashing = asyncio.create_task(_crash_database(cluster, gap * _GAPS_PER_DATABASE_CRASH, over, done))
    try:
        async with asyncio.TaskGroup() as lanes:
            for name, faults in plan.items():
                lanes.create_task(_harm(cluster, cluster.members[name], faults, done))
    finally:
        over.set()
        await crashing


async def _harm(cluster: Cluster, member: Member, faults: list[Fault], done: Counter[str]) -> None:
    for after_s, frozen_s in faults:
        await cluster.until_ready(member)
        await asyncio.sleep(after_s)
        await cluster.until_ready(member)
        if frozen_s:
            done[f"{member.role} freezes"] += 1
            await cluster.freeze(member, frozen_s)
        else:
            done[f"{member.role} kills"] += 1
            await cluster.restart(member)


async def _crash_database(cluster: Cluster, period: float, over: asyncio.Event, done: Counter[str]) -> None:
    # The first comes early, so that a short run has one.
    pause = period / 40
    while cluster.url.startswith("postgresql:"):
        try:
            await asyncio.wait_for(over.wait(), pause)
            return
        except TimeoutError:
            done["database crashes"] += 1
            with cluster.keeping_away(cluster.runners, redial=True):
                await cluster.crash_database()
            pause = period
