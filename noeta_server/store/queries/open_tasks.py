"""Listing the open tasks together with their logs and unread items, so that a check needs few calls."""

from contextlib import suppress

from sqlalchemy import Connection, func, select

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES
from noeta_client.errors import UnreadableLog
from noeta_server.store.db.tables import tasks
from noeta_server.store.db.visibility import VISIBLE
from noeta_server.store.queries import listings
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.tasks.records import pages
from noeta_server.store.txn.rows import TaskRow, read_task

_OPEN = (pb.TASK_STATUS_READY, pb.TASK_STATUS_RUNNING, pb.TASK_STATUS_WAITING)
_LOG_BYTES = 256 * 1024


def list_open(
    db: Connection, namespace: str, request: pb.ListOpenTasksRequest, now: float
) -> pb.ListOpenTasksResponse:
    wanted = pb.ListTasksRequest(statuses=_OPEN, page_size=request.page_size, page_token=request.page_token)
    listed = listings.list_tasks(db, namespace, wanted)
    response = pb.ListOpenTasksResponse(next_page_token=listed.next_page_token, now=now)
    if not request.page_token:
        count = select(func.count()).where(tasks.c.namespace == namespace, tasks.c.status.in_(_OPEN), VISIBLE)
        response.total = db.scalar(count) or 0
    room, agents = ITEM_BYTES, set(request.agents)
    for summary in listed.tasks:
        entry = pb.OpenTask(task=summary)
        if summary.agent in agents:
            _fill(db, read_task(db, namespace, summary.id), entry)
        # The first task goes out whatever its size, since `_fill` keeps one task within a response's limit.
        if (room := room - entry.ByteSize()) < 0 and response.tasks:
            response.next_page_token = str(read_task(db, namespace, summary.id).key)
            break
        response.tasks.append(entry)
    return response


def _fill(db: Connection, task: TaskRow, entry: pb.OpenTask) -> None:
    allowance = inbox.Allowance()
    if task.unread:
        allowance.fill(db, task, entry.unread)
    # A damaged log is left out. The caller then reads it with Events, and gets the error for this task alone.
    with suppress(UnreadableLog):
        page = pages.read_events(db, task, 0, size=_LOG_BYTES)
        if allowance.spend(page.ByteSize()):
            entry.events.extend(page.events)
