"""Stopping the turn of one named message, and no other."""

from noeta_client import v1 as pb
from noeta_server.store.tasks import turn_status
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.tasks.placement import agents
from noeta_server.store.tasks.records.turns import WHOLE_TASK
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow


def plan(batch: Batch, task: TaskRow, cancel: pb.Cancel) -> tuple[pb.InboxBody, str] | None:
    """The item that stops the turn, and its dedupe key. None if the turn has closed."""
    turn = turn_status.read(batch.db, task, cancel.message_id)
    key = f"{inbox.STOP_KEY}{turn.inbox_seq}"
    if turn.status >= pb.TURN_STATUS_DONE:
        return None
    if turn.first_seq == WHOLE_TASK or agents.info_of(batch.db, task.namespace, task.agent).workflow:
        return pb.InboxBody(cancel=pb.Cancel(reason=cancel.reason)), key
    if turn.status == pb.TURN_STATUS_QUEUED:
        # A cancel would interrupt the effects of whichever turn is running.
        return pb.InboxBody(withdraw=pb.Withdraw(inbox_seq=turn.inbox_seq, reason=cancel.reason)), key
    return pb.InboxBody(
        cancel=pb.Cancel(reason=cancel.reason, turn_only=True, message_id=turn.message_id)
    ), key
