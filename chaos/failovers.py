"""The failover mode: the primary is lost under load, and its synchronous standby is promoted."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from chaos.cluster import Cluster
from chaos.evidence import Evidence
from noeta_client import Client
from tests.support.servers.standby import Pair, start_pair

# The load runs undisturbed for this long before each failover.
_CALM_S = 2.0
_PROBE_S = 0.05
_RECOVERY_S = 60
# This is next due on 29 February, so a probe's schedule starts no task.
_RARELY = "0 0 29 2 *"


class FailoverCluster(Cluster):
    async def start_postgres(self) -> str:
        self.pair = self.enter_context(start_pair())
        return self.pair.url()


async def _crash(pair: Pair, lease: float) -> None:
    await asyncio.to_thread(pair.primary.kill)


async def _freeze(pair: Pair, lease: float) -> None:
    pair.freeze_primary()


async def _cut_off(pair: Pair, lease: float) -> None:
    """The primary makes commits visible that its standby never gets, and then crashes."""
    await asyncio.to_thread(pair.standby.control, "stop")
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    for _ in range(10):
        await asyncio.sleep(0.1)
        await asyncio.to_thread(pair.primary.sql, cancel)
    await _crash(pair, lease)
    await asyncio.to_thread(pair.standby.control, "start")


async def _long_outage(pair: Pair, lease: float) -> None:
    await _crash(pair, lease)
    await asyncio.sleep(1.2 * lease)


FAULTS = {"crash": _crash, "freeze": _freeze, "cut-off": _cut_off, "long-outage": _long_outage}
PLAN = ["crash", "freeze", "cut-off"] * 3 + ["long-outage"]


class _Probe:
    """Makes one small write after another through one store, to time the gaps between them."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        # When each write was acknowledged, by its name.
        self.written: dict[str, float] = {}

    async def run(self) -> None:
        for number in itertools.count():
            name = f"{self._name}-{number}"
            await self._client.put_schedule(name, _RARELY, "worker", name)
            self.written[name] = time.monotonic()
            await asyncio.sleep(_PROBE_S)

    async def until_next_write(self) -> None:
        count = len(self.written)
        async with asyncio.timeout(_RECOVERY_S):
            while len(self.written) == count:
                await asyncio.sleep(_PROBE_S)

    def longest_gap_ms(self, since: float) -> int:
        times = pairwise(self.written.values())
        return round(1000 * max(after - before for before, after in times if after > since))


async def play(
    cluster: FailoverCluster, clients: list[Client], plan: list[str], done: Counter[str]
) -> dict[str, list[str]]:
    """One failover for each fault. No harm to runners is recorded, so no unknown outcome has an excuse."""
    pair, probes = cluster.pair, [_Probe(client, f"probe-{n}") for n, client in enumerate(clients)]
    async with asyncio.TaskGroup() as group:
        probing = [group.create_task(probe.run()) for probe in probes]
        for fault in plan:
            await asyncio.sleep(_CALM_S)
            began = time.monotonic()
            await FAULTS[fault](pair, cluster.lease)
            await asyncio.to_thread(pair.promote)
            if fault == "freeze":
                # The stores must move before the frozen server is ended, which closes its connections.
                await _until_followed(pair, len(clients))
            await asyncio.to_thread(pair.rebuild_standby)
            for probe in probes:
                await probe.until_next_write()
            done[f"failovers after a {fault}"] += 1
            gap = f"longest gap in writes at a {fault}, in ms"
            done[gap] = max(done[gap], *(probe.longest_gap_ms(began) for probe in probes))
        for task in probing:
            task.cancel()
    # The checks read the database too, and a standby may lag.
    cluster.url = pair.primary.url("postgres")
    written = {name for probe in probes for name in probe.written}
    done["probe writes acknowledged"] = len(written)
    kept = {schedule.definition.name for schedule in await clients[0].schedules()}
    return {"probe writes lost": sorted(written - kept)}


async def _until_followed(pair: Pair, stores: int) -> None:
    """Wait until every store listens at the new primary."""
    listeners = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"
    async with asyncio.timeout(_RECOVERY_S):
        while int(await asyncio.to_thread(pair.primary.sql, listeners)) < stores:
            await asyncio.sleep(_PROBE_S)


def lost_claims(seen: Evidence) -> Iterator[str]:
    """No runner is harmed in this mode, so a task may pass to a new claim only when it has been waiting."""
    for task_id, log in seen.logs.items():
        for recorded, (before, after) in zip(log, pairwise(seen.epochs[task_id]), strict=False):
            if before and after != before and not recorded.event.HasField("waiting"):
                yield f"{task_id}: epoch {after} took over after event {recorded.seq}"
