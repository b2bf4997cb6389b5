"""Giving a task its place in the queue when it becomes ready.

A place is one number that holds the task's band, then its priority, then its turn, so that one range of an
index lists a band in the order in which it is served. Tasks with the same place are served oldest first.

Only the two bands of children have turns. A tree's children take consecutive turns, starting just after the
turn that is being served. So the trees alternate, however many children each has and whenever it came.
"""

from enum import IntEnum
from functools import lru_cache

from sqlalchemy import func, select

from noeta_client import v1 as pb
from noeta_client.contract.limits import MOST_PRIORITY
from noeta_server.store.db.statements import Statement, arg, unindexed
from noeta_server.store.db.tables import CLAIMABLE_AT, HAS_TURN, agents, runners, tasks
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_BAND_SHIFT, _PRIORITY_SHIFT = 56, 44
_TURNS = 1 << _PRIORITY_SHIFT
# A runner that has been silent for this many leases no longer says which tasks compete with each other.
_SILENT_LEASES = 6


class Band(IntEnum):
    """The kinds of ready task. At one priority, an earlier band is served first."""

    # A root or a parent that has been woken, a root's cancel, or a task that has lost its runner.
    RESUMED = 1
    NEW_ROOT = 2
    # Any other child that has been woken or cancelled. A whole wave of these may come at once.
    RESUMED_CHILD = 3
    NEW_CHILD = 4

    @property
    def first_place(self) -> int:
        return self << _BAND_SHIFT

    @property
    def has_turns(self) -> bool:
        return self >= Band.RESUMED_CHILD


_BETWEEN = tasks.c.place > arg(2), tasks.c.place < arg(3)
_HOSTS = Statement(
    select(runners.c.registration).where(runners.c.namespace == arg(0), runners.c.seen_at >= arg(1))
)
_FIRST_PLACE = (
    select(tasks.c.place)
    .where(tasks.c.namespace == arg(0), tasks.c.queue == arg(1), tasks.c.agent == agents.c.name)
    .where(tasks.c.lane == "", *_BETWEEN, CLAIMABLE_AT.is_not(None))
    # A task that runners have refused may stay at the front while the queue moves on.
    .where(tasks.c.refused_at.is_(None))
    .order_by(tasks.c.place)
    .limit(1)
)
# Both of these ignore unwritten rows, because `batch.turns` has the turns that this transaction gave out.
_FIRST_PLACES = Statement(
    select(agents.c.name, _FIRST_PLACE.scalar_subquery()).where(agents.c.namespace == arg(0)),
    ignoring=[tasks],
)
_LAST_PLACE = Statement(
    select(func.max(tasks.c.place)).where(
        unindexed(tasks.c.namespace) == arg(0),
        tasks.c.root_id == arg(1),
        *_BETWEEN,
        HAS_TURN,
    ),
    ignoring=[tasks],
)


def band_at(place: int) -> Band:
    return Band(place >> _BAND_SHIFT)


def priority_at(place: int) -> int:
    return MOST_PRIORITY - (place % (1 << _BAND_SHIFT) >> _PRIORITY_SHIFT)


def give_place(batch: Batch, task: TaskRow) -> None:
    if batch.scratch:
        return
    band = _band_of(task)
    place = band.first_place + ((MOST_PRIORITY - priority_of(task)) << _PRIORITY_SHIFT)
    task.place = _next_turn(batch, task, place) if band.has_turns else place


def move_up(batch: Batch, task: TaskRow) -> None:
    """Give a ready task the place that it would get now, unless it has a better one."""
    before = task.place
    give_place(batch, task)
    task.place = min(before, task.place)


def priority_of(task: TaskRow) -> int:
    """Return the priority at which a task queues. A root's cancel waits for nothing, since it stops work."""
    if task.cancel_seq > task.inbox_taken and not task.root_id:
        return MOST_PRIORITY
    return task.priority if task.lent_priority is None else task.lent_priority


def lend_priority(batch: Batch, child: TaskRow, parent: TaskRow) -> None:
    """Raise a new child's ancestors to its priority, so that none of them queues behind its own wave."""
    if child.priority <= parent.priority:
        return
    batch.tasks.load(child.namespace, child.ancestors())
    for task_id in child.ancestors():
        above = batch.tasks.find(child.namespace, task_id)
        if above is None or above.ended or child.priority <= above.priority:
            continue
        if above.lent_priority is None or above.lent_priority < child.priority:
            above.lent_priority = child.priority
            if above.place:
                move_up(batch, above)


def _band_of(task: TaskRow) -> Band:
    if task.cancel_seq > task.inbox_taken:
        return Band.RESUMED_CHILD if task.root_id else Band.RESUMED
    if task.children or task.takeovers:
        return Band.RESUMED
    if task.last_seq > 1:
        return Band.RESUMED_CHILD if task.root_id else Band.RESUMED
    return Band.NEW_CHILD if task.root_id else Band.NEW_ROOT


def _next_turn(batch: Batch, task: TaskRow, lowest: int) -> int:
    """`lowest` is the place of turn zero at the task's priority."""
    tree = task.namespace, task.tree_id, lowest
    if (last := batch.turns.get(tree)) is None:
        rivals = task.namespace, task.queue, task.agent, lowest
        if (served := batch.turns.get(rivals)) is None:
            served = batch.turns[rivals] = _being_served(batch, task, lowest)
        # If no child is waiting in this band, the tree has no turn to look up.
        own = _LAST_PLACE.first(batch.db, *tree, lowest + _TURNS)[0] if served > lowest else None
        last = max(served, own or 0)
    batch.turns[tree] = last + 1
    return last + 1


def _being_served(batch: Batch, task: TaskRow, lowest: int) -> int:
    """Return the first place among the children that wait for the same runners as this one, or `lowest`."""
    rivals = {task.queue: {task.agent}}
    seen_since = batch.now - _SILENT_LEASES * batch.settings.lease_s
    for (registration,) in _HOSTS.rows(batch.db, task.namespace, seen_since):
        queues, names = _hosted(registration)
        if task.queue in queues and task.agent in names:
            for queue in queues:
                rivals.setdefault(queue, set()).update(names)
    firsts = (
        place
        for queue, names in rivals.items()
        for agent, place in _FIRST_PLACES.rows(batch.db, task.namespace, queue, lowest, lowest + _TURNS)
        if place is not None and agent in names
    )
    return min(firsts, default=lowest)


@lru_cache(maxsize=256)
def _hosted(registration: bytes) -> tuple[frozenset[str], frozenset[str]]:
    registered = pb.RegisterRequest.FromString(registration)
    return frozenset(registered.queues), frozenset(agent.name for agent in registered.agents)
