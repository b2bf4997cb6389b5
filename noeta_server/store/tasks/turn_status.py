"""A turn's status: what its row says, with what its task and that task's descendants have done since."""

from typing import Any

from sqlalchemy import ColumnElement, Select, and_, case, func, select

from noeta_client import v1 as pb
from noeta_client.contract.own_reply import TURN_STATUS_AT_END
from noeta_client.contract.text import clip
from noeta_client.errors import TurnNotFound
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import unindexed
from noeta_server.store.db.tables import requests, tasks, turns
from noeta_server.store.db.visibility import VISIBLE
from noeta_server.store.tasks.records.turns import WHOLE_TASK
from noeta_server.store.txn.rows import TaskRow

_TURN, _LATER, _ASKER = turns.c, tasks.alias("later").c, tasks.alias("asker").c


def _of_newest(name: str) -> ColumnElement[Any]:
    """A column of the task that carries the turn on, which for a whole task is the newest of its line."""
    newest = (
        select(_LATER[name])
        .where(_LATER.first_id == tasks.c.id, unindexed(_LATER.namespace) == tasks.c.namespace)
        .order_by(_LATER.generation.desc())
        .limit(1)
        .correlate(tasks)
    )
    own = tasks.c[name]
    return case((_TURN.first_seq == WHOLE_TASK, func.coalesce(newest.scalar_subquery(), own)), else_=own)


_ASKERS = (
    select(func.count())
    .where(
        requests.c.root_id == func.coalesce(tasks.c.root_id, _of_newest("id")),
        requests.c.namespace == tasks.c.namespace,
        requests.c.payload.is_not(None),
        _ASKER.key == requests.c.task_key,
        _ASKER.status + 0 == pb.TASK_STATUS_WAITING,
        tasks.c.root_id.is_(None) | (_ASKER.key == tasks.c.key) | _ASKER.lineage.contains(tasks.c.id),
    )
    .correlate(tasks, turns)
)
_WHILE_LIVE = case(
    (_TURN.status == pb.TURN_STATUS_QUEUED, _TURN.status),
    (_ASKERS.scalar_subquery() > 0, pb.TURN_STATUS_ASKING),
    else_=_TURN.status,
)
STATUS = case(
    (_TURN.status > pb.TURN_STATUS_RUNNING, _TURN.status),
    else_=case(TURN_STATUS_AT_END, value=_of_newest("status"), else_=_WHILE_LIVE),
)
OF_VISIBLE_TASK = and_(tasks.c.key == _TURN.task_key, VISIBLE)
_FIELDS = ("message_id", "updated_at", "taken_seq", "first_seq", "last_seq")
_COLUMNS = (
    tasks.c.id.label("task_id"),
    _TURN.seq.label("inbox_seq"),
    STATUS.label("status"),
    *_TURN[_FIELDS],
)
# Its rows have the fields of a Turn by name, and then what is needed to finish one and to page.
SELECT: Select[Any] = select(*_COLUMNS, tasks.c.labels, _TURN.task_key).where(OF_VISIBLE_TASK)


def as_message(row: Any) -> pb.Turn:
    return pb.Turn(**{column.name: value for column, value in zip(_COLUMNS, row, strict=False)})


def read(db: AnyConnection, task: TaskRow, message_id: str) -> pb.Turn:
    query = SELECT.where(_TURN.task_key == task.key, _TURN.message_id == message_id)
    if (row := db.execute(query.limit(1)).first()) is None:
        raise TurnNotFound(f"Task {task.id} has no message with the id {clip(message_id, 80)!r}")
    return as_message(row)
