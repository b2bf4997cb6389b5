"""Snapshots: at most one for each live task."""

from sqlalchemy import delete, select

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost, InvalidRequest
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import snapshots
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow, read_task

_OF_TASK = snapshots.c.task_key == arg(0)
_INSERT, _DELETE = insert_into(snapshots), Statement(delete(snapshots).where(_OF_TASK))
_GET = Statement(select(snapshots.c.seq, snapshots.c.data).where(_OF_TASK, snapshots.c.version == arg(1)))


def put(batch: Batch, namespace: str, request: pb.PutSnapshotRequest, data: bytes) -> None:
    task = batch.tasks.get(namespace, request.lease.task_id)
    if task.epoch != request.lease.epoch:
        raise ClaimLost(f"Task {task.id} has been claimed again since epoch {request.lease.epoch}")
    if request.seq > task.last_seq:
        raise InvalidRequest(f"seq is {request.seq}, but the log of task {task.id} ends at {task.last_seq}")
    if not task.ended:
        drop(batch, task)
        batch.db.defer(_INSERT, (task.key, request.version, request.seq, data))


def drop(batch: Batch, task: TaskRow) -> None:
    batch.db.defer(_DELETE, (task.key,))


def get(db: AnyConnection, namespace: str, request: pb.GetSnapshotRequest) -> tuple[int, bytes] | None:
    row = _GET.first(db, read_task(db, namespace, request.task_id).key, request.version)
    return None if row is None else (row[0], row[1])
