"""The resident memory of each server over a run, and whether it stayed flat."""

import asyncio
from statistics import median

import psutil

from chaos.cluster import Cluster
from noeta_client.contract.limits import MIB

ALLOWED_GROWTH = 0.05
_PARTS = 5
_SAMPLES_PER_PART = 20


async def sample(cluster: Cluster, seconds: float) -> dict[str, list[float]]:
    """Each server's median MiB in each fifth of the time."""
    processes = {name: psutil.Process(member.process.pid) for name, member in cluster.members.items()}
    parts: dict[str, list[float]] = {name: [] for name in processes}
    for _ in range(_PARTS):
        samples = []
        for _ in range(_SAMPLES_PER_PART):
            await asyncio.sleep(seconds / _PARTS / _SAMPLES_PER_PART)
            samples.append({name: process.memory_info().rss for name, process in processes.items()})
        for name in parts:
            parts[name].append(median(each[name] for each in samples) / MIB)
    return parts


def growing(parts: dict[str, list[float]]) -> list[str]:
    """The first fifth is left out: imports, pools and caches are still filling."""
    return [
        f"{name} grew from {sizes[1]:.1f} to {sizes[-1]:.1f} MiB"
        for name, sizes in parts.items()
        if sizes[-1] > sizes[1] * (1 + ALLOWED_GROWTH)
    ]
