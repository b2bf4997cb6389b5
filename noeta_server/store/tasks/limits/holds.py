"""A task's standing in a pool. It waits in line, then has a ticket that keeps room for it, and then runs."""

from typing import Any

import msgspec
from sqlalchemy import ColumnElement, and_, delete, exists, func, or_, select

from noeta_client import v1 as pb
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import limit_holds, tasks
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

WAITING, TICKET, RUNNING = range(3)
# A task that is free to come for its ticket, or to ask again from its place in line, has this long to do so.
_UNUSED_S = 30.0

_C = limit_holds.c
# Selects tickets and running holds. Naming both lets a database skip the waiters in its index.
HAS_ROOM = or_(_C.state == TICKET, _C.state == RUNNING)
_IN_LINE = select(limit_holds).where(_C.pool == arg(0), _C.state == WAITING)
_IN_ORDER = _IN_LINE.order_by(_C.rank, _C.place, _C.task_key)
_FIRST = Statement(_IN_ORDER.limit(1))
# Trees take turns, so a root that has just arrived is among this many from the head of the line.
_FRONT = Statement(_IN_ORDER.limit(32))
_HEAD_PLACE = Statement(_IN_LINE.with_only_columns(func.min(_C.place)).where(_C.rank == arg(1)))
_LAST_OF_TREE = Statement(
    _IN_LINE.with_only_columns(func.max(_C.place)).where(_C.rank == arg(1), _C.tree_id == arg(2))
)
_OF_TASK = Statement(select(limit_holds).where(_C.task_key == arg(0)))
_TASK = Statement(select(tasks).where(tasks.c.key == arg(0)))
_INSERT = insert_into(limit_holds)
_DELETE = Statement(
    delete(limit_holds).where(_C.task_key == arg(0), _C.pool == arg(1), _C.epoch == arg(2), _C.call == arg(3))
)


class Hold(msgspec.Struct):
    """A row of `limit_holds`."""

    task_key: int
    pool: str
    # The claim of a running model call, and its number in that claim. Both are 0 on any other hold.
    epoch: int
    call: int
    state: int
    namespace: str
    task_id: str
    tree_id: str
    # The pool's limit, and its value of the label.
    kind: str
    subject: str
    per: str
    value: bytes
    # The runner's estimate of the call's input, the call's own cap on output, and the tokens reserved for it.
    estimate: int
    most_output: int
    tokens: int
    # When it came to this state, or when its task last asked.
    since: float
    # The line is in the order of these two. A task's rank is its priority, negated.
    rank: int
    place: float = 0


def add(batch: Batch, hold: Hold) -> None:
    batch.db.defer(_INSERT, msgspec.structs.astuple(hold))


def remove(batch: Batch, hold: Hold) -> None:
    batch.db.defer(_DELETE, (hold.task_key, hold.pool, hold.epoch, hold.call))


def of_task(db: AnyConnection, task_key: int) -> list[Hold]:
    return [Hold(*row) for row in _OF_TASK.rows(db, task_key)]


def first_in_line(db: AnyConnection, pool_id: str) -> Hold | None:
    row = _FIRST.first(db, pool_id)
    return Hold(*row) if row else None


def front_of_line(db: AnyConnection, pool_id: str) -> list[Hold]:
    return [Hold(*row) for row in _FRONT.rows(db, pool_id)]


def next_place(db: AnyConnection, pool_id: str, task: TaskRow, now: float) -> float:
    """Trees take turns: a task goes one round behind the head of the line, or behind its own tree's last.

    The fraction orders the tasks of one round by their arrival.
    """
    (head,) = _HEAD_PLACE.first(db, pool_id, -task.priority)
    (last,) = _LAST_OF_TREE.first(db, pool_id, -task.priority, task.tree_id)
    return int(max(head or 0, last or 0)) + 1 + now % 1e7 / 1e7


def is_wanted(hold: Hold, task: TaskRow | None, now: float) -> bool:
    """Whether the task may still use a place in line or a ticket. `in_use` is the same rule in SQL."""
    if task is None or task.key != hold.task_key:
        return False
    active = task.status == pb.TASK_STATUS_READY or task.runner_id is not None
    # HELD_BACK is a time that lies far ahead, so a task that is held back keeps what it has.
    return active and max(hold.since, task.ready_at or 0) > now - _UNUSED_S


def in_use(now: float, leases_expire: bool = False) -> ColumnElement[bool]:
    """Selects the holds that their tasks still need. This is what keeps a crash from leaking one."""
    claimed: Any = tasks.c.lease_until > now if leases_expire else tasks.c.runner_id.is_not(None)
    active = or_(tasks.c.status == pb.TASK_STATUS_READY, tasks.c.runner_id.is_not(None))
    return exists().where(
        tasks.c.key == _C.task_key,
        or_(
            and_(_C.state == RUNNING, claimed, tasks.c.epoch == _C.epoch),
            and_(_C.state == RUNNING, claimed, _C.epoch == 0, tasks.c.agent == _C.subject),
            and_(
                _C.state != RUNNING,
                active,
                or_(_C.since > now - _UNUSED_S, tasks.c.ready_at > now - _UNUSED_S),
            ),
        ),
    )


def peek_task(db: AnyConnection, hold: Hold) -> TaskRow | None:
    """An unlocked copy of the hold's task."""
    row = _TASK.first(db, hold.task_key)
    return TaskRow(*row) if row else None
