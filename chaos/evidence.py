"""Everything that the checks judge, gathered once the cluster has healed."""

import asyncio
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

import asyncpg

from chaos.cluster import Cluster
from chaos.journal import Entry, Journal
from noeta_client import Client
from noeta_client import v1 as pb

# The contract shows neither an append's epoch nor an item that its task never read.
_EPOCHS = "SELECT id, e.last_seq, e.epoch FROM events e JOIN tasks t ON t.key = task_key ORDER BY 1, 2"
_UNREAD = "SELECT id, payload FROM inbox JOIN tasks t ON t.key = task_key WHERE payload IS NOT NULL"
_RECLAIMED = "SELECT id, epoch FROM tasks WHERE epoch > 1 AND lease_until IS NOT NULL"
_WATCH_S = 0.5


@dataclass
class Evidence:
    acknowledged: list[Entry]
    effects: list[Entry]
    # Which runner had which task, and when.
    sightings: list[Entry]
    # When each runner was killed, or kept from the store.
    harms: list[Entry]
    # When a task's claim of each epoch was first seen in the database.
    grants: dict[tuple[str, int], float]
    lease: float
    tasks: dict[str, pb.Task]
    logs: dict[str, list[pb.Recorded]]
    # For each task, the epoch of each event in turn.
    epochs: dict[str, list[int]]
    unread: list[tuple[str, pb.InboxItem]]
    # What `noeta verify` reports.
    problems: list[pb.Problem]


def is_restart_limit(recorded: pb.Recorded) -> bool:
    return recorded.event.waiting.blocked.cause == pb.BLOCK_CAUSE_RESTART_LIMIT


async def gather(client: Client, cluster: Cluster, acknowledged: Journal) -> Evidence:
    url = cluster.url
    tasks = {task.id: task for task in await client.tasks(limit=None)}
    return Evidence(
        acknowledged=acknowledged.read(),
        effects=cluster.effects.read(),
        sightings=cluster.sightings.read(),
        harms=cluster.harms.read(),
        grants=cluster.grants,
        lease=cluster.lease,
        tasks=tasks,
        logs={task_id: await client.events(task_id) for task_id in tasks},
        epochs=await _epochs(url),
        unread=[(task_id, pb.InboxItem.FromString(item)) for task_id, item in await _query(url, _UNREAD)],
        problems=[problem async for checked in client.verify() for problem in checked.problems],
    )


async def watch_grants(cluster: Cluster) -> None:
    """Date each takeover, since a runner whose tools keep it busy runs its first hook much later."""
    while True:
        for task_id, epoch in await _query(cluster.url, _RECLAIMED):
            cluster.grants.setdefault((task_id, epoch), time.time())
        await asyncio.sleep(_WATCH_S)


async def _epochs(url: str) -> dict[str, list[int]]:
    epochs: dict[str, list[int]] = {}
    for task_id, last_seq, epoch in await _query(url, _EPOCHS):
        so_far = epochs.setdefault(task_id, [])
        so_far += [epoch] * (last_seq - len(so_far))
    return epochs


async def _query(url: str, statement: str) -> list[tuple]:
    if url.startswith("sqlite:"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as file:
            return file.execute(statement).fetchall()
    connection = await asyncpg.connect(url)
    try:
        return [tuple(row) for row in await connection.fetch(statement)]
    finally:
        await connection.close()
