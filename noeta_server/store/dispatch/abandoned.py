"""Ending the tasks that no runner will end.

Such a task is cancelled with no runner to take it, keeps killing its runners, or has been refused by all.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace
from sqlalchemy import Connection, select

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.kernel.agent.endings import force_end
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task.events import input_taken
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import tasks
from noeta_server.store.tasks import applying, eligibility, inbox, suspects
from noeta_server.store.tasks.records import logs, pages
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import Name, TaskRow

_NO_TAKER_S = 600.0
_REVIEW_AGAIN_S = 1.0
# A run's clean-up may take days. A forced cancel brings its review forward.
_REVIEW_CLEAN_UP_S = 60.0
_REVIEWS_AT_ONCE = 64

_DUE = Statement(
    select(tasks.c.namespace, tasks.c.id)
    .where(tasks.c.review_at <= arg(0))
    .order_by(tasks.c.review_at)
    .limit(_REVIEWS_AT_ONCE)
)


def due_for_review(db: Connection, now: float) -> list[Name]:
    return [(namespace, task_id) for namespace, task_id in _DUE.rows(db, now)]


def review(batch: Batch, names: Sequence[Name]) -> list[TaskRow]:
    """Set each task's next review, and return those that the store must end."""
    doomed = []
    for name in names:
        task = batch.tasks.get(*name)
        if task.ended:
            continue
        if verdict := _verdict(batch, task):
            doomed.append(replace(task))
        soon = batch.now + _REVIEW_AGAIN_S
        if not verdict and _clean_up_is_idle(batch, task):
            task.review_at = batch.now + _REVIEW_CLEAN_UP_S
        elif task.cancelled or task.takeovers >= suspects.FATAL - 1:
            task.review_at = soon
        else:
            task.review_at = None if task.refused_at is None else max(soon, task.refused_at + _NO_TAKER_S)
    return doomed


def end(batch: Batch, name: Name, state: AgentState, after_seq: int) -> int | None:
    """End a task whose log folds to `state`.

    If its unread items do not fit in one append, this takes some and returns the seq to call again with.
    """
    task = batch.tasks.get(*name)
    verdict = _verdict(batch, task) if task.last_seq == after_seq else None
    if verdict is None:
        return None
    unread = pb.Unread()
    if task.unread:
        inbox.Allowance().fill(batch, task, unread)
    more = len(unread.items) < task.unread
    new = [input_taken(unread.items)] if more else force_end(state, unread.items, *verdict)
    if task.forced and not more:
        new[-1].task_ended.forced = True
    checked = applying.check(task, new, may_end=True)
    # The store writes under an epoch of its own, which fences out the last holder.
    task.epoch += 1
    task.entry, task.withheld = 0, None
    applying.record(batch, task, checked)
    logs.write(batch, task, new)
    applying.settle(batch, task, checked[-1])
    return task.last_seq if more else None


def _verdict(batch: Batch, task: TaskRow) -> tuple[pb.TaskStatus.ValueType, str] | None:
    """Return the status and error that the store should end the task with, or None if it should not."""
    leased = task.runner_id is not None and (batch.takeovers_paused or not task.lease_expired(batch.now))
    if task.ended or leased:
        return None
    fatal = suspects.losses(task) >= suspects.FATAL
    if task.cancelled:
        abandoned = fatal or not (_has_runner(batch, task) or _will_clean_up(batch, task))
        return (pb.TASK_STATUS_CANCELLED, "") if abandoned else None
    if fatal:
        count = suspects.losses(task)
        return pb.TASK_STATUS_FAILED, f"restart_limit: its runner was lost {count} times with no new result"
    if task.refused_at is not None and task.refused_at + _NO_TAKER_S <= batch.now:
        return pb.TASK_STATUS_FAILED, f"plugin_missing: {eligibility.refusal(batch.db, task)}"
    return None


def _will_clean_up(batch: Batch, task: TaskRow) -> bool:
    """A run that has started cleans up when it is cancelled, however long it must wait for a runner."""
    if task.forced:
        return False
    with suppress(UnreadableLog):
        for recorded in pages.read_all(batch.db, task):
            if recorded.event.extension_recorded.workflow.HasField("run_started"):
                return True
            if recorded.event.HasField("model_called"):
                break
    return False


def _clean_up_is_idle(batch: Batch, task: TaskRow) -> bool:
    """Return whether a cancelled task is only waiting, either for a runner or within its clean-up."""
    if not task.cancelled or task.forced or task.runner_id is not None:
        return False
    return task.status == pb.TASK_STATUS_WAITING or not _has_runner(batch, task)


def _has_runner(batch: Batch, task: TaskRow) -> bool:
    return bool(
        eligibility.eligible_runners(
            batch.db,
            task,
            eligibility.live_runners(batch.db, task.namespace, batch.now - batch.settings.lease_s),
        )
    )
