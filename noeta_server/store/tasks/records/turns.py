"""The index of the turns of named messages. Every row follows from its task's log and inbox."""

from sqlalchemy import Column, and_, case, update

from noeta_client import v1 as pb
from noeta_client.contract.own_reply import closing_status
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import turns
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

# `first_seq` of a turn that is a whole task. Any other turn opens after TaskCreated.
WHOLE_TASK = 1

_TURN = turns.c
_OF_TASK = _TURN.task_key == arg(0)
_AT_SEQ = and_(_OF_TASK, _TURN.seq == arg(1))
_IS_OPEN = and_(_TURN.status <= pb.TURN_STATUS_RUNNING, _TURN.first_seq != WHOLE_TASK)


def _or_else(column: Column[int], value: object) -> object:
    return case((column > 0, column), else_=value)


_ADD = insert_into(turns)
_TAKE = Statement(update(turns).values(taken_seq=arg(2)).where(_AT_SEQ))
_OPEN = Statement(
    update(turns)
    .values(status=pb.TURN_STATUS_RUNNING, first_seq=arg(2), updated_at=arg(3))
    .where(_AT_SEQ, _IS_OPEN)
)
_CLOSE = Statement(
    update(turns)
    .values(status=arg(4), first_seq=_or_else(_TURN.first_seq, arg(2)), last_seq=arg(2), updated_at=arg(3))
    .where(_AT_SEQ, _IS_OPEN)
)
# This overrides whatever the log says of the turn, since a replay meets the withdrawal only when it is taken.
_WITHDRAW = Statement(
    update(turns)
    .values(status=pb.TURN_STATUS_STOPPED, first_seq=0, last_seq=0, updated_at=arg(2))
    .where(_AT_SEQ)
)
_TOUCH = Statement(
    update(turns).values(updated_at=arg(1)).where(_OF_TASK, _TURN.status == pb.TURN_STATUS_RUNNING)
)


def note_item(batch: Batch, task: TaskRow, body: pb.InboxBody) -> None:
    """Call this for the task's newest inbox item."""
    if name := body.message.message_id:
        whole = task.one_shot and task.inbox_seq == 1
        status, first = (pb.TURN_STATUS_RUNNING, WHOLE_TASK) if whole else (pb.TURN_STATUS_QUEUED, 0)
        batch.db.defer(_ADD, (task.key, task.inbox_seq, task.namespace, name, status, 0, first, 0, batch.now))
    elif withdrawn := body.withdraw.inbox_seq:
        batch.db.defer(_WITHDRAW, (task.key, withdrawn, batch.now))


def note_taken(batch: Batch, task: TaskRow, seq: int, taken: pb.InputTaken) -> None:
    for item in taken.items:
        if item.body.message.message_id:
            batch.db.defer(_TAKE, (task.key, item.seq, seq))


def note_opened(batch: Batch, task: TaskRow, seq: int, opened: pb.TurnOpened) -> None:
    batch.db.defer(_OPEN, (task.key, opened.reply_to, seq, batch.now))


def note_closed(batch: Batch, task: TaskRow, seq: int, waiting: pb.Waiting) -> None:
    batch.db.defer(_CLOSE, (task.key, waiting.reply_to, seq, batch.now, closing_status(waiting)))


def note_request(batch: Batch, task: TaskRow) -> None:
    batch.db.defer(_TOUCH, (task.key, batch.now))
