"""Whether a task has ended or needs a person, and with what result."""

from sqlalchemy import Connection

from noeta_client import v1 as pb
from noeta_server.kernel.task.waits import budget_message, turn_result
from noeta_server.store.db.tables import tasks
from noeta_server.store.tasks import pending, spending
from noeta_server.store.tasks.records import pages
from noeta_server.store.txn.rows import TaskRow, read_task

_MOST_PENDING = 1000


def stated_by(task: TaskRow, last: pb.Event) -> pb.Outcome:
    """The outcome, less any requests, of a task whose log ends with this event."""
    if last.HasField("task_ended"):
        ended = last.task_ended
        status, answer, error = ended.status, ended.answer, ended.error
    else:
        status = pb.TASK_STATUS_WAITING
        answer, error = turn_result(last.waiting)
    outcome = pb.Outcome(task_id=task.id, status=status, answer=answer, error=error, last_seq=task.last_seq)
    if task.budgets:
        outcome.over_budget = budget_message(last.waiting)
    return outcome


def read_outcome(db: Connection, namespace: str, task_id: str) -> pb.Outcome | None:
    task = read_task(db, namespace, task_id)
    if task.ended:
        return _from_log(db, task)
    if task.unread:
        return None
    if not task.open_requests and not task.children:
        return _from_log(db, task) if task.turn_closed or task.stalled else None
    # A cancelled task's requests close when it ends, and need nobody until then.
    asked, over_budget = (
        pending.open_in(namespace, task).where(~tasks.c.cancelled),
        spending.why_stalled(db, task),
    )
    if task.turn_closed:
        outcome = _from_log(db, task)
    elif over_budget or db.scalar(pending.blocking(asked).limit(1)) is not None:
        outcome = stated_by(task, pb.Event())
    else:
        return None
    outcome.over_budget = over_budget
    room = pending.PAGE_BYTES - outcome.ByteSize()
    outcome.pending.extend(pending.read_page(db, asked, _MOST_PENDING, room)[0])
    return outcome


def _from_log(db: Connection, task: TaskRow) -> pb.Outcome:
    return stated_by(task, pages.read_events(db, task, task.last_seq - 1).events[0].event)
