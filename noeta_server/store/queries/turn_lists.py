"""Finding and listing the turns of named messages."""

import math
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, func, select, tuple_

from noeta_client import v1 as pb
from noeta_client.contract.limits import DEFAULT_PAGE, ITEM_BYTES
from noeta_client.errors import InvalidRequest
from noeta_server.store.db.tables import turns
from noeta_server.store.queries import matching
from noeta_server.store.tasks import turn_status
from noeta_server.store.tasks.records import terms
from noeta_server.store.txn.rows import TaskRow, read_task

_TURN = turns.c
_ORDER = (_TURN.updated_at, _TURN.task_key, _TURN.seq)


def locate(db: Connection, namespace: str, task_id: str, message_id: str) -> tuple[pb.Turn, TaskRow]:
    """The turn, and its task as that was no later than the turn was read."""
    task = read_task(db, namespace, task_id)
    return turn_status.read(db, task, message_id), task


def list_turns(db: Connection, namespace: str, request: pb.ListTurnsRequest) -> pb.ListTurnsResponse:
    count, room = request.page_size or DEFAULT_PAGE, ITEM_BYTES
    conditions = list(_conditions(db, namespace, request))
    response = pb.ListTurnsResponse()
    if request.count:
        total = select(func.count()).select_from(turns).where(turn_status.OF_VISIBLE_TASK, *conditions)
        response.total = db.scalar(total) or 0
    if request.page_token:
        conditions.append(tuple_(*_ORDER) <= tuple_(*_page_start(request.page_token)))
    page = turn_status.SELECT.where(*conditions).order_by(*(each.desc() for each in _ORDER))
    for row in db.execute(page.limit(count + 1)).all():
        if len(response.turns) == count or room < 0:
            response.next_page_token = f"{row.updated_at!r}_{row.task_key}_{row.inbox_seq}"
            break
        turn = turn_status.as_message(row)
        turn.labels.update(terms.decode_labels(row.labels))
        response.turns.append(turn)
        room -= turn.ByteSize()
    return response


def _conditions(
    db: Connection, namespace: str, request: pb.ListTurnsRequest
) -> Iterator[ColumnElement[bool]]:
    if request.task_id:
        yield _TURN.task_key == read_task(db, namespace, request.task_id).key
    else:
        yield _TURN.namespace == namespace
    if request.message_id:
        yield _TURN.message_id == request.message_id
    for term in sorted(terms.for_labels(namespace, request.labels)):
        yield matching.has_term(term, _TURN.task_key)
    if request.HasField("since"):
        yield _TURN.updated_at >= request.since
    if request.statuses:
        yield turn_status.STATUS.in_(sorted(set(request.statuses)))


def _page_start(token: str) -> tuple[float, int, int]:
    try:
        at, key, seq = token.split("_")
        if math.isfinite(float(at)):
            return float(at), matching.page_start(key), matching.page_start(seq)
    except ValueError:
        pass
    raise InvalidRequest(matching.BAD_PAGE_TOKEN)
