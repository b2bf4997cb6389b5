"""Whether nothing can happen until time passes. A store that runs inside a test then moves its clock on."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from noeta_client.errors import TaskNotFound
from noeta_server.store.db.tables import CLAIMABLE_AT, HELD_BACK, limit_pools, schedules, tasks
from noeta_server.store.tasks import outcomes
from noeta_server.store.tasks.placement import eligibility
from noeta_server.store.tasks.records import successors
from noeta_server.store.txn.rows import Name, TaskRow
from noeta_server.store.txn.writer import Writer


class Lull(NamedTuple):
    # When the next timer, schedule or look at a limit's line is due, if there is one.
    next_at: float | None
    # Whether clients wait for outcomes, none of which is there yet, and a timer may bring one.
    holds_up_clients: bool


def read_lull(db: Connection, writer: Writer, awaited: Collection[Name]) -> Lull | None:
    """Return None while any task is held, or could be claimed now."""
    now, times, trees_with_timers = writer.clock(), [], set()
    for row in db.execute(select(tasks).where(CLAIMABLE_AT.is_not(None))).all():
        task = TaskRow(*row)
        if task.runner_id is not None:
            return None
        if task.ready_at == HELD_BACK:
            trees_with_timers.add((task.namespace, task.tree_id))
        elif (at := task.claimable_at or now) > now:
            times.append(at)
            trees_with_timers.add((task.namespace, task.tree_id))
        elif eligibility.read_fleet(db, task.namespace, writer).takers(task):
            return None
    for column in (schedules.c.next_at, limit_pools.c.due_at):
        if (due_at := db.scalar(select(func.min(column)))) is not None:
            times.append(max(due_at, now))
    trees = [_unfinished_tree(db, name) for name in awaited]
    return Lull(min(times, default=None), all(trees) and not trees_with_timers.isdisjoint(trees))


def _unfinished_tree(db: Connection, name: Name) -> Name | None:
    """The task's tree, unless whoever waits for the task is about to get an answer."""
    try:
        if outcomes.read_outcome(db, *name) is not None:
            return None
    except TaskNotFound:
        return None
    task = successors.find(db, *name)
    return None if task is None else (task.namespace, task.tree_id)
