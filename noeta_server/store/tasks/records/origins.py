"""Origins: the facts about a task that its log lacks, such as its id and ancestors.

They have their own table so that the task's row can be rebuilt if it is lost.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select, update

from noeta_client.errors import Unavailable, UnreadableLog
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Lookup, Statement, arg, insert_into, unindexed
from noeta_server.store.db.tables import origins, tasks
from noeta_server.store.db.visibility import IN_A_JOB, ORIGIN_VISIBLE
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_INSERT = insert_into(origins)
_HERE = origins.c.namespace == arg(0)
_FIND = Statement(select(origins).where(_HERE, origins.c.id == arg(1), ORIGIN_VISIBLE))
_TAKEN = Lookup(
    lambda ids: (
        select(origins.c.id, tasks.c.key, IN_A_JOB)
        .outerjoin_from(origins, tasks, tasks.c.key == origins.c.key)
        .where(unindexed(origins.c.namespace) == arg(0), origins.c.id.in_(ids))
    ),
    fixed=1,
)
_PIN = Statement(update(origins).values(pinned_to=arg(1)).where(origins.c.key == arg(0)))
_RAISE_FLOOR = Statement(update(origins).values(epoch_floor=arg(1)).where(origins.c.key == arg(0)))


class Origin(NamedTuple):
    key: int
    namespace: str
    id: str
    digest: bytes | None = None
    parent_id: str | None = None
    lineage: str = ""
    # If a model spawned the task, the root whose limit on spawns it counts against.
    spawned_in: str | None = None
    # The same as `TaskRow.budgets`.
    budgets: str | None = None
    # The epoch that the task started from, or that a repair last gave it.
    epoch_floor: int = 0
    # The version that the task is pinned to, if it is.
    pinned_to: str | None = None


def add(batch: Batch, origin: Origin) -> None:
    batch.db.defer(_INSERT, origin)


def record(batch: Batch, task: TaskRow, *, by_model: bool = False) -> Origin:
    """Keep the origin of a task that has just been created."""
    root = task.root_id if by_model else None
    place = task.parent_id, task.lineage, root, task.budgets
    origin = Origin(task.key, task.namespace, task.id, task.digest, *place, task.epoch)
    add(batch, origin)
    return origin


def find(db: AnyConnection, namespace: str, task_id: str) -> Origin | None:
    row = _FIND.first(db, namespace, task_id)
    return None if row is None else Origin(*row)


def taken(db: AnyConnection, namespace: str, ids: Sequence[str]) -> dict[str, bool]:
    """Map each of the ids that has a log to whether it also has a row in `tasks`."""
    return {task_id: key is not None for task_id, key, _ in _TAKEN.rows(db, ids, namespace)}


def check_unused(batch: Batch, namespace: str, task_id: str) -> None:
    """Refuse an id that has no visible row but does have a log."""
    if (namespace, task_id) in batch.tasks.rowless:
        # Another store may have just created the task. Then our duplicate row fails this transaction, which
        # is retried.
        for _, key, in_a_job in _TAKEN.rows(batch.db, [task_id], namespace):
            if key is None:
                raise row_missing(task_id)
            if in_a_job:
                raise Unavailable(f"Task {task_id} is being imported or deleted; send the request again")


def row_missing(task_id: str) -> UnreadableLog:
    return UnreadableLog(f"Task {task_id} exists, but its row is missing; run `noeta verify --repair`")


def pin(batch: Batch, task: TaskRow) -> None:
    batch.db.defer(_PIN, (task.key, task.agent_version))


def raise_floor(batch: Batch, task: TaskRow) -> None:
    batch.db.defer(_RAISE_FLOOR, (task.key, task.epoch))
