"""Recording that a person has seen a task's failure, and wants nothing done about it.

Like the resolution of a call, a dismissal is an inbox item that the ended task never reads.
"""

from sqlalchemy import func, select

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_client.errors import InvalidRequest
from noeta_server.store.db import tables
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller

# Clients cannot use keys that start with "answer:".
KEY = "answer:failure:dismissed"

UNDISMISSED = (
    select(func.count())
    .where(tables.inbox.c.task_key == tables.tasks.c.key, tables.inbox.c.dedupe_key == KEY.encode())
    .correlate_except(tables.inbox)
    .scalar_subquery()
) == 0


def dismiss(batch: Batch, caller: Caller, request: pb.ResolveRequest) -> pb.Accepted:
    task = batch.tasks.get(caller.namespace, request.task_id)
    if task.status != pb.TASK_STATUS_FAILED:
        raise InvalidRequest(f"Task {task.id} is {status_word(task.status)}, so it has no failure to dismiss")
    if earlier := inbox.find_key(batch, task, KEY):
        return pb.Accepted(task_id=task.id, inbox_seq=earlier.seq, after_seq=task.last_seq, repeat=True)
    body = pb.InboxBody(resolved=pb.Resolved(seq=task.last_seq, note=request.note))
    inbox.add(batch, task, body, KEY, caller.name)
    task.attended = True
    return pb.Accepted(task_id=task.id, inbox_seq=task.inbox_seq, after_seq=task.last_seq)
