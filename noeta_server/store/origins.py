"""What a task's log does not say about it, kept outside the rows that can be rebuilt."""

from typing import NamedTuple

from sqlalchemy import Connection, select, update

from noeta_client.errors import UnreadableLog
from noeta_server.store.batch import Batch
from noeta_server.store.rows import TaskRow, select_tasks
from noeta_server.store.statements import Statement, arg, insert_into
from noeta_server.store.tables import origins

_INSERT = insert_into(origins)
_HERE = origins.c.namespace == arg(0)
_FIND = Statement(select(origins).where(_HERE, origins.c.id == arg(1)))
_RAISE_FLOOR = Statement(update(origins).values(epoch_floor=arg(1)).where(origins.c.key == arg(0)))


class Origin(NamedTuple):
    key: int
    namespace: str
    id: str
    digest: bytes | None = None
    parent_id: str | None = None
    lineage: str = ""
    # The root whose allowance it counts against, if a model spawned it.
    spawned_in: str | None = None
    # As on its row.
    budgets: str | None = None
    # The epoch that it started from, or that a repair last gave it.
    epoch_floor: int = 0


def add(batch: Batch, origin: Origin) -> None:
    batch.write(_INSERT, origin)


def record(batch: Batch, task: TaskRow, *, by_model: bool = False) -> Origin:
    """Keep the origin of a task that has just been created."""
    root = task.root_id if by_model else None
    place = task.parent_id, task.lineage, root, task.budgets
    origin = Origin(task.key, task.namespace, task.id, task.digest, *place, task.epoch)
    add(batch, origin)
    return origin


def find(db: Connection, namespace: str, task_id: str) -> Origin | None:
    row = _FIND.first(db, namespace, task_id)
    return None if row is None else Origin(*row)


def check_unused(batch: Batch, namespace: str, task_id: str) -> None:
    """An id that has no row may still have a log."""
    # If another store has just made both, the duplicate row fails this transaction, and it starts again.
    if (namespace, task_id) in batch.rowless and not any(select_tasks(batch.db, namespace, [task_id])):
        raise UnreadableLog(f"Task {task_id} exists, but its row is missing; run `noeta verify --repair`")


def raise_floor(batch: Batch, task: TaskRow) -> None:
    batch.write(_RAISE_FLOOR, (task.key, task.epoch))
