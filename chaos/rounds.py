"""The loaded mode: round after round, a burst of jobs meets one fault."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from chaos.cluster import Cluster, Member
from chaos.load import AGENTS, Load

# Of every twenty jobs, ten burn CPU and three stay in a call for longer than a lease.
_MIX = ("cruncher",) * 10 + ("sleeper",) * 3 + ("quitter", "laggard", *AGENTS)
# A fault waits for this share of a round's jobs to start a call, so that it meets calls in flight.
_UNDER_WAY = 0.5
_POLL_S = 0.2


async def _stall(cluster: Cluster, runners: Sequence[Member], leases: float) -> None:
    with ExitStack() as stalls:
        stalls.enter_context(cluster.keeping_away(runners))
        for runner in runners:
            stalls.enter_context(cluster.links[runner.name].stalled())
        await asyncio.sleep(leases * cluster.lease)


FAULTS = {
    "none": lambda cluster, runner: asyncio.sleep(0),
    "short-stall": lambda cluster, runner: _stall(cluster, [runner], 0.4),
    "long-stall": lambda cluster, runner: _stall(cluster, [runner], 1.5),
    "stall-all": lambda cluster, runner: _stall(cluster, cluster.runners, 1.2),
    "freeze": lambda cluster, runner: cluster.freeze(runner, 1.5 * cluster.lease),
    "kill": lambda cluster, runner: cluster.restart(runner),
}


async def play(
    cluster: Cluster,
    load: Load,
    faults: Sequence[str],
    *,
    jobs: int,
    seed: int,
    patience_s: float,
    done: Counter[str],
) -> None:
    """One round for each fault, counted in `done`. A round that outlasts its patience raises TimeoutError."""
    chance = random.Random(seed)
    for number, fault in enumerate(faults):
        agents = [_MIX[index % len(_MIX)] for index in range(jobs)]
        chance.shuffle(agents)
        earlier = _tasks_with_calls(cluster)
        for index, agent in enumerate(agents):
            load.start(agent, f"{agent}-{number}-{index}")
        async with asyncio.timeout(patience_s):
            while load.open and _tasks_with_calls(cluster) - earlier < jobs * _UNDER_WAY:
                await asyncio.sleep(_POLL_S)
            done[f"rounds with the fault {fault}"] += 1
            done["most jobs open at a fault"] = max(done["most jobs open at a fault"], len(load.open))
            await FAULTS[fault](cluster, chance.choice(cluster.runners))
            while load.open:
                cluster.revive()
                await asyncio.sleep(_POLL_S)


def _tasks_with_calls(cluster: Cluster) -> int:
    return len({entry["task"] for entry in cluster.sightings.read() if entry["kind"] == "runs"})
