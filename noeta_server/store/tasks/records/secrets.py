"""Tasks' encrypted secrets. Each task has its own copy, which is erased once that task has ended."""

from collections.abc import Sequence

from sqlalchemy import delete, exists, select, tuple_

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import secrets, tasks
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import Name, read_task

_PAGE_ROWS = 2_000
FIRST_PAGE: Name = ("", "")

_OF_TASK = (secrets.c.namespace == arg(0), secrets.c.task_id == arg(1))
_IS_IN_USE = exists().where(
    tasks.c.namespace == secrets.c.namespace,
    tasks.c.id == secrets.c.task_id,
    tasks.c.status < pb.TASK_STATUS_DONE,
)
_INSERT = insert_into(secrets)
_DELETE = Statement(delete(secrets).where(*_OF_TASK, secrets.c.seq == arg(2)))
_GET = Statement(select(secrets.c.sealed).where(*_OF_TASK, secrets.c.seq == arg(2)))
_ANY = Statement(select(secrets.c.namespace, secrets.c.sealed).limit(1))
_ERASE = Statement(delete(secrets).where(*_OF_TASK, ~_IS_IN_USE))
_PAGE = Statement(
    select(secrets.c.namespace, secrets.c.task_id, _IS_IN_USE)
    .where(tuple_(secrets.c.namespace, secrets.c.task_id) > tuple_(arg(0), arg(1)))
    .order_by(secrets.c.namespace, secrets.c.task_id)
    .limit(_PAGE_ROWS)
)


def put(batch: Batch, namespace: str, task_ids: Sequence[str], seq: int, sealed: bytes | None) -> None:
    # A deleted task with the same id may have left a row that is not erased yet.
    _DELETE.run(batch.db, [(namespace, task_id, seq) for task_id in task_ids])
    if sealed is not None:
        _INSERT.run(batch.db, [(namespace, task_id, seq, sealed) for task_id in task_ids])


def pass_on(batch: Batch, source: Name, seq: int, heir_ids: Sequence[str]) -> None:
    """Make one set of the source's secrets the heirs' own."""
    row = _GET.first(batch.db, *source, seq)
    put(batch, source[0], heir_ids, 0, row[0] if row else None)


def read(db: AnyConnection, namespace: str, request: pb.GetSecretsRequest) -> bytes | None:
    task = read_task(db, namespace, request.lease.task_id)
    if task.epoch != request.lease.epoch or task.runner_id is None:
        raise ClaimLost(f"The claim of task {task.id} with epoch {request.lease.epoch} is no longer held")
    row = _GET.first(db, namespace, task.id, request.seq)
    return row[0] if row else None


def sample(db: AnyConnection) -> tuple[str, bytes] | None:
    """Any one row's namespace and data, which shows what key the database's secrets have."""
    row = _ANY.first(db)
    return (row[0], row[1]) if row else None


def find_unused(db: AnyConnection, after: Name) -> tuple[list[Name], Name]:
    """The ended or deleted tasks in one page of the table, and where the next page starts."""
    rows = _PAGE.rows(db, *after)
    unused = sorted({(namespace, task_id) for namespace, task_id, in_use in rows if not in_use})
    return unused, (rows[-1][0], rows[-1][1]) if len(rows) == _PAGE_ROWS else FIRST_PAGE


def erase(batch: Batch, names: Sequence[Name]) -> None:
    _ERASE.run(batch.db, names)
