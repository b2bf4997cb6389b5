"""Posting one item to many descendants: a cancel when their parent stops, or the news of a raised budget.

The transaction that causes it posts to the first few hundred. If there are more, it leaves a row from which
later transactions go on.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from sqlalchemy import func, select

from noeta_client import v1 as pb
from noeta_client.errors import Internal
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.database import Database
from noeta_server.store.db.statements import Statement, arg, unindexed
from noeta_server.store.db.tables import broadcasts, tasks
from noeta_server.store.tasks.delivery import inbox, unsent
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS, Parts
from noeta_server.store.txn.rows import Name, TaskRow, select_tasks

_NEXT = (
    select(tasks.c.key, tasks.c.id)
    .where(unindexed(tasks.c.namespace) == arg(0), tasks.c.key > arg(1))
    .order_by(tasks.c.key)
    .limit(PART_TASKS)
)
_LIVE_CHILDREN = Statement(
    _NEXT.where(tasks.c.parent_id == arg(2), tasks.c.status < pb.TASK_STATUS_DONE),
    # This may find a child that has ended in this transaction, and `inbox.deliver` then skips it.
    ignoring=[tasks.c.status],
)
_STALLED = Statement(
    _NEXT.where(tasks.c.root_id == arg(2), tasks.c.stalled.is_not(None)).where(
        func.substr(tasks.c.lineage, 1, arg(3)) == arg(4)
    )
)
_OWN = broadcasts.c.task_key == arg(0)
_OF_TASK = Statement(select(broadcasts.c.body, broadcasts.c.after_key).where(_OWN).limit(1))


def send(batch: Batch, top: TaskRow, body: pb.InboxBody, after_key: int = 0) -> None:
    """Post a cancel to the live children of `top`, or any other item to its descendants that wait on a
    budget.
    """
    db, namespace, cancel = batch.db, top.namespace, body.HasField("cancel")
    if cancel:
        found = _LIVE_CHILDREN.rows(db, namespace, after_key, top.id)
    else:
        found = _STALLED.rows(
            db, namespace, after_key, top.tree_id, len(top.child_lineage), top.child_lineage
        )
    for task in batch.tasks.adopt(
        select_tasks(db, namespace, [task_id for _, task_id in found], lock="wait")
    ):
        if cancel:
            cancel_once(batch, task, body)
        elif task.stalled:
            inbox.deliver(batch, task, body, "")
    if len(found) == PART_TASKS:
        unsent.keep(batch, top.key, body, found[-1][0])


def cancel_once(batch: Batch, task: TaskRow | None, body: pb.InboxBody) -> None:
    """Post a cancel, unless the task already has one that is as strong."""
    if task is not None and not (task.forced if body.cancel.force else task.cancelled):
        inbox.deliver(batch, task, body, "")


def is_unfinished(db: AnyConnection, top: TaskRow) -> bool:
    return bool(_OF_TASK.rows(db, top.key))


async def finish(database: Database, parts: Parts, only: Name | None = None) -> None:
    """Do the rest of every broadcast, or of those from one task."""
    for key in await database.read(_senders, only):
        # The writer has logged the fault. One broken broadcast must not hold up the others.
        with suppress(Internal):
            while await parts.submit(partial(_go_on, key=key)):
                pass


def _senders(db: AnyConnection, only: Name | None) -> Sequence[int]:
    query = select(broadcasts.c.task_key).distinct()
    if only is not None:
        named = select(tasks.c.key).where(unindexed(tasks.c.namespace) == only[0], tasks.c.id == only[1])
        query = query.where(broadcasts.c.task_key.in_(named))
    return db.scalars(query).all()


def _go_on(batch: Batch, key: int) -> bool:
    """Do one part of a task's broadcasts. Returns whether there was any left."""
    db = batch.db
    # Locking the sender's row makes stores take turns. The row is missing if its tree has been deleted.
    name = db.execute(select(tasks.c.namespace, tasks.c.id).where(tasks.c.key == key)).first()
    return _send_part(batch, key, batch.tasks.find(*name) if name else None)


def send_part(batch: Batch, top: TaskRow) -> None:
    """Do one part of a task's broadcasts in this transaction."""
    _send_part(batch, top.key, top)


def _send_part(batch: Batch, key: int, top: TaskRow | None) -> bool:
    if row := _OF_TASK.first(batch.db, key):
        body = pb.InboxBody.FromString(row[0])
        unsent.drop(batch, key, body)
        if top is not None:
            send(batch, top, body, row[1])
    return row is not None
