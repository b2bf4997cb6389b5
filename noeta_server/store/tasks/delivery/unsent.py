"""The rows of `broadcasts`, each of which is an item that has yet to reach some of a task's descendants."""

from collections.abc import Sequence

from sqlalchemy import delete, select

from noeta_client import v1 as pb
from noeta_server.store.db.statements import Lookup, Statement, arg, insert_into, unindexed
from noeta_server.store.db.tables import broadcasts, tasks
from noeta_server.store.tasks.placement import agents
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_ADD = insert_into(broadcasts)
_DROP = Statement(delete(broadcasts).where(broadcasts.c.task_key == arg(0), broadcasts.c.body == arg(1)))
_ANY = Statement(select(broadcasts.c.task_key).limit(1))
_FROM = Lookup(
    lambda ids: select(broadcasts.c.body).where(
        broadcasts.c.task_key == tasks.c.key, unindexed(tasks.c.namespace) == arg(0), tasks.c.id.in_(ids)
    ),
    fixed=1,
)


def keep(batch: Batch, key: int, body: pb.InboxBody, after_key: int) -> None:
    """The same item may still be on its way from an earlier call, which this one replaces."""
    drop(batch, key, body)
    batch.db.defer(_ADD, (key, body.SerializeToString(), after_key))
    batch.any_unsent = True


def drop(batch: Batch, key: int, body: pb.InboxBody) -> None:
    batch.db.defer(_DROP, (key, body.SerializeToString()))


def parent_cancelled(force: bool | None) -> pb.InboxBody:
    return pb.InboxBody(cancel=pb.Cancel(reason="its parent was cancelled", force=bool(force)))


def note_cancel(batch: Batch, task: TaskRow, cancel: pb.Cancel) -> None:
    """Record that a task's children are owed this cancel. Call it before the task's row shows the cancel.

    Only a first cancel or a first forced one is passed on, since a later one must spare the tasks that a run
    has started in order to clean up.
    """
    force = cancel.force and not cancel.turn_only
    if not (force and not task.forced):
        if task.cancelled:
            return
        if cancel.turn_only or task.cancel_seq:
            # A run has only one turn, so stopping that turn cancels the run.
            is_run = agents.info_of(batch.db, task.namespace, task.agent).workflow
            if task.cancel_seq if is_run else cancel.turn_only:
                return
    keep(batch, task.key, parent_cancelled(force), 0)


def any_kept(batch: Batch) -> bool:
    """The table is nearly always empty, so one query answers for the whole transaction."""
    if batch.any_unsent is None:
        batch.any_unsent = bool(_ANY.rows(batch.db))
    return batch.any_unsent


def cancels_from(batch: Batch, namespace: str, task_ids: Sequence[str]) -> list[pb.InboxBody]:
    """The cancels that these tasks have yet to deliver to some of their children."""
    bodies = (pb.InboxBody.FromString(body) for (body,) in _FROM.rows(batch.db, task_ids, namespace))
    return [body for body in bodies if body.HasField("cancel")]
