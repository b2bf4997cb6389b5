"""The highest key and epoch that deleted tasks had. New tasks start above them.

A dedupe key can bring a deleted task's id back, and a claim on the old task must not be valid for the new
one.
"""

from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.dialects import postgresql, sqlite

from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import retired
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_EPOCH = Statement(select(retired.c.epoch).where(retired.c.namespace == arg(0)))


def first_epoch(batch: Batch, namespace: str) -> int:
    if namespace not in batch.first_epochs:
        row = _EPOCH.first(batch.db, namespace)
        batch.first_epochs[namespace] = row[0] if row else 0
    return batch.first_epochs[namespace]


def lock(batch: Batch, namespace: str) -> tuple[int, int]:
    """Lock the namespace's row, so that its jobs take turns. Returns the retired key and epoch."""
    insert = sqlite.insert if batch.db.dialect.name == "sqlite" else postgresql.insert
    batch.db.execute(insert(retired).values(namespace=namespace, key=0, epoch=0).on_conflict_do_nothing())
    query = select(retired.c.key, retired.c.epoch).where(retired.c.namespace == namespace)
    key, epoch = batch.db.execute(query.with_for_update()).one()
    return key, epoch


def note(batch: Batch, namespace: str, tasks: Sequence[TaskRow]) -> None:
    key, epoch = lock(batch, namespace)
    key, epoch = max([key, *(task.key for task in tasks)]), max([epoch, *(task.epoch for task in tasks)])
    batch.db.execute(update(retired).values(key=key, epoch=epoch).where(retired.c.namespace == namespace))
    batch.first_epochs[namespace] = epoch
