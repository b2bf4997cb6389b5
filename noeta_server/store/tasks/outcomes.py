"""Whether a task has ended or needs a person, and with what result."""

from noeta_client import v1 as pb
from noeta_client.contract.reasons import failure_reason
from noeta_client.contract.waits import declined_tools
from noeta_server.kernel.task.waits import budget_message, turn_result
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.tables import tasks
from noeta_server.store.tasks import blocks, spending
from noeta_server.store.tasks.delivery import pending
from noeta_server.store.tasks.records import pages, successors
from noeta_server.store.txn.rows import TaskRow, no_such_task

_MOST_PENDING = 1000
# A cancelled task is about to end and needs nobody, unless it is a run that waits while it cleans up.
_NEEDS_ANSWERS = ~tasks.c.cancelled | ((tasks.c.status == pb.TASK_STATUS_WAITING) & tasks.c.forced.is_(None))


def stated_by(task: TaskRow, last: pb.Event) -> pb.Outcome:
    """Return the outcome, without any open requests, of a task whose log ends with this event."""
    if last.HasField("task_ended"):
        ended = last.task_ended
        status, answer, error = ended.status, ended.answer, ended.error
    else:
        status = pb.TASK_STATUS_WAITING
        answer, error = turn_result(last.waiting)
    outcome = pb.Outcome(task_id=task.id, status=status, answer=answer, error=error, last_seq=task.last_seq)
    if error:
        outcome.reason = failure_reason(status, error)
    if not answer:
        outcome.declined.extend(declined_tools(last.waiting))
    outcome.continued_as = last.task_ended.continued_as
    if last.waiting.HasField("blocked"):
        outcome.blocked.CopyFrom(last.waiting.blocked)
        outcome.blocked.task_id = task.id
    if task.budgets:
        outcome.over_budget = budget_message(last.waiting)
    return outcome


def read_outcome(db: AnyConnection, namespace: str, task_id: str) -> pb.Outcome | None:
    """The outcome of this one task. If it names a successor, the run itself has none yet."""
    task = successors.find(db, namespace, task_id)
    if task is None or task.ended:
        later = successors.next_id(db, namespace, task_id, task)
        if task is None and not later:
            raise no_such_task(task_id)
        outcome = _from_log(db, task) if task else pb.Outcome(task_id=task_id, status=pb.TASK_STATUS_DONE)
        outcome.continued_as = later
        return outcome
    if task.unread and not task.blocked:
        return None
    if not task.open_requests and not task.children:
        return _from_log(db, task) if task.turn_closed or task.stalled or task.blocked else None
    asked, over_budget = (
        pending.open_in(namespace, task).where(_NEEDS_ANSWERS),
        spending.why_stalled(db, task),
    )
    descendant = None if task.blocked else blocks.blocked_descendant(db, task)
    if task.turn_closed or task.blocked:
        outcome = _from_log(db, task)
    elif over_budget or descendant or db.scalar(pending.waited_for(asked).limit(1)) is not None:
        outcome = stated_by(task, pb.Event())
    else:
        return None
    outcome.over_budget = over_budget
    if descendant:
        outcome.blocked.CopyFrom(_from_log(db, descendant).blocked)
    room = pending.PAGE_BYTES - outcome.ByteSize()
    outcome.pending.extend(pending.read_page(db, asked, _MOST_PENDING, room)[0])
    return outcome


def _from_log(db: AnyConnection, task: TaskRow) -> pb.Outcome:
    return stated_by(task, pages.read_last(db, task).event)
