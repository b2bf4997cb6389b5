"""A whole deploy run, from starting its servers to gathering the evidence."""

import asyncio
import signal
import sys
import time
from contextlib import suppress

from chaos import evidence
from chaos.cluster import Cluster
from chaos.deploys import MENDED
from chaos.deploys.jobs import Jobs
from chaos.deploys.rollout import Rollout
from chaos.evidence import Evidence
from chaos.journal import Journal
from noeta_client import Client

_PROGRESS_EVERY = 20


async def run(
    cluster: Cluster, versions: list[str], *, seed: int, rate: float, heal_s: float
) -> tuple[dict[str, int], Evidence]:
    """Start on the first version, and deploy the others and then the mended one. SIGTERM skips to that."""
    async with Client(cluster.addresses[0], token=cluster.token) as client:
        journal = Journal(cluster.folder / "acknowledged.jsonl")
        jobs = Jobs(client, journal, seed)
        rollout = Rollout(cluster, jobs, journal, (await client.create_token("ci", "read")).secret, seed)
        terminated = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
        await rollout.roll(versions[0])
        began, load = time.monotonic(), asyncio.create_task(jobs.run(rate))
        try:
            for number, version in enumerate(versions[1:], 1):
                if terminated.is_set():
                    break
                await rollout.deploy(version)
                if not number % _PROGRESS_EVERY:
                    print(f"{number} deploys in {time.monotonic() - began:.0f} s", file=sys.stderr)
            await rollout.deploy(MENDED)
        finally:
            async with jobs.moving:
                load.cancel()
        with suppress(asyncio.CancelledError):
            await load
        timing = {"seconds under load": round(time.monotonic() - began)}
        await jobs.finish(heal_s)
        cluster.revive()
        cluster.stop_runners()
        return {**rollout.counts, **timing}, await evidence.gather(client, cluster, journal)
