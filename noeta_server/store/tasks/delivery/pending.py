"""Requests for approvals and answers.

A closed request keeps its row, so that a late answer can be told from an answer to an unknown request.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, func, null, or_, select, update

from noeta_client import v1 as pb
from noeta_client.contract.limits import ENVELOPE_BYTES, ITEM_BYTES
from noeta_server.kernel.task.waits import call_id_of
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import MOST_IDS, Statement, arg, insert_into
from noeta_server.store.db.tables import requests, tasks
from noeta_server.store.db.visibility import VISIBLE
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow, descends_from

# The largest request fits, and a response stays under 4 MiB.
PAGE_BYTES = ITEM_BYTES + 2 * ENVELOPE_BYTES

_IS_OPEN = requests.c.payload.is_not(None)
_NAMED = (requests.c.task_key == arg(0), requests.c.request_id == arg(1))
_INSERT = insert_into(requests, skip=1)
_FIND = Statement(select(requests.c.answered, requests.c.payload).where(*_NAMED))
_CLOSE = Statement(update(requests).values(answered=arg(2), payload=null()).where(*_NAMED))


def _of_root(key: Any, tree_id: Any, namespace: Any) -> ColumnElement[bool]:
    """Pick a root's own requests by its tree's index, which leaves out a conversation's many closed ones.

    Adding 0 keeps the planner from the task's own index. A child does use that one, since it may have
    thousands of siblings with open requests.
    """
    return and_(
        requests.c.root_id == tree_id, requests.c.namespace == namespace, requests.c.task_key + 0 == key
    )


_OPEN_IDS = select(requests.c.request_id).where(_IS_OPEN)
_OPEN_IDS_OF_ROOT = Statement(_OPEN_IDS.where(_of_root(arg(0), arg(1), arg(2))))
_OPEN_IDS_OF_CHILD = Statement(_OPEN_IDS.where(requests.c.task_key == arg(0)))


class Asked(NamedTuple):
    answered: bool
    open: pb.PendingRequest | None


def find(batch: Batch, task: TaskRow, request_id: str) -> Asked | None:
    row = _FIND.first(batch.db, task.key, request_id.encode())
    if row is None:
        return None
    answered, payload = row
    return Asked(answered, pb.PendingRequest.FromString(payload) if payload else None)


def open_new(batch: Batch, task: TaskRow, listed: Iterable[pb.PendingRequest]) -> None:
    for request in listed:
        if find(batch, task, request.request_id) is None:
            if task.open_requests and (call_id := call_id_of(request.request_id)) != request.request_id:
                close_call(batch, task, call_id)  # A call's new request replaces its earlier one.
            request.task_id, request.agent, request.root_id = task.id, task.agent, task.tree_id
            request.opened_at = batch.now
            name = task.key, request.request_id.encode()
            batch.db.defer(_INSERT, (*name, task.namespace, task.tree_id, False, request.SerializeToString()))
            task.open_requests += 1
            batch.milestones.append((task, request))


def close(batch: Batch, task: TaskRow, open_ids: Iterable[str], *, answered: bool = False) -> None:
    for request_id in open_ids:
        batch.db.defer(_CLOSE, (task.key, request_id.encode(), answered))
        task.open_requests -= 1


def close_unlisted(batch: Batch, task: TaskRow, listed: Iterable[str]) -> None:
    close(batch, task, sorted(set(_open_ids(batch, task)).difference(listed)))


def _open_ids(batch: Batch, task: TaskRow) -> list[str]:
    if task.parent_id is None:
        rows = _OPEN_IDS_OF_ROOT.rows(batch.db, task.key, task.tree_id, task.namespace)
    else:
        rows = _OPEN_IDS_OF_CHILD.rows(batch.db, task.key)
    return [row[0].decode() for row in rows]


def close_call(batch: Batch, task: TaskRow, call_id: str | None) -> None:
    """Close the open requests of one call, or with None those of every call."""
    ids = _open_ids(batch, task)
    close(batch, task, [each for each in ids if call_id is None or call_id_of(each) == call_id])


def open_in(namespace: str, task: TaskRow | None, *, own_only: bool = False) -> Select[int]:
    """The keys of the open requests in a namespace, or in a task and its descendants."""
    query = select(requests.c.key).join(tasks, tasks.c.key == requests.c.task_key).where(_IS_OPEN)
    if task is None:
        return query.where(requests.c.namespace == namespace, VISIBLE)
    within: ColumnElement[bool] = requests.c.task_key == task.key
    if own_only or not task.children:
        return query.where(within if task.parent_id else _of_root(task.key, task.tree_id, namespace))
    within = or_(within, descends_from(task))
    return query.where(requests.c.root_id == task.tree_id, requests.c.namespace == namespace, within)


def waited_for(query: Select[int]) -> Select[int]:
    """Narrow a query to the requests whose task has stopped to wait for them."""
    return query.where(tasks.c.status == pb.TASK_STATUS_WAITING)


def waiting_trees(db: AnyConnection, namespace: str, root_ids: set[str]) -> set[str]:
    """Return the ids of those trees in which some task has stopped for a request."""
    query = waited_for(open_in(namespace, None)).with_only_columns(requests.c.root_id).distinct()
    found: set[str] = set()
    ids = list(root_ids)
    for start in range(0, len(ids), MOST_IDS):
        found.update(db.scalars(query.where(requests.c.root_id.in_(ids[start : start + MOST_IDS]))))
    return found


def read_page(
    db: AnyConnection, query: Select[int], count: int, room: int = PAGE_BYTES
) -> tuple[list[pb.PendingRequest], int | None]:
    """The oldest requests that fit, and the key of the next if there are more."""
    query = query.order_by(requests.c.key)
    sizes = db.execute(query.add_columns(func.length(requests.c.payload)).limit(count + 1)).all()
    fitting = 0
    for _, size in sizes[:count]:
        room -= size + 8
        if room < 0:
            break
        fitting += 1
    rows = db.execute(query.add_columns(requests.c.payload).limit(fitting))
    page = [pb.PendingRequest.FromString(payload) for _, payload in rows]
    return page, sizes[fitting][0] if fitting < len(sizes) else None
