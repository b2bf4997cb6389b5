"""Ending or blocking the tasks that no runner will advance.

A cancelled task with no runner to take it is ended. One that keeps killing its runners, or that all of them
have refused, is blocked.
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
from noeta_server.store.tasks import applying, blocks
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.tasks.placement import eligibility, lifecycle, suspects
from noeta_server.store.tasks.records import logs, pages, transitions
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import Name, TaskRow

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
    """Block the tasks that cannot go on, set the next reviews, and return the tasks that must be ended."""
    doomed = []
    for name in names:
        task = batch.tasks.get(*name)
        if task.ended:
            continue
        if must_end := _must_end(batch, task):
            doomed.append(replace(task))
        elif why := _why_blocked(batch, task):
            _block(batch, task, why)
        soon = batch.now + _REVIEW_AGAIN_S
        if task.blocked:
            task.review_at = None
        elif not must_end and _clean_up_is_idle(batch, task):
            task.review_at = batch.now + _REVIEW_CLEAN_UP_S
        elif task.cancelled or task.takeovers >= suspects.FATAL - 1:
            task.review_at = soon
        else:
            task.review_at = None if task.refused_at is None else batch.now + batch.settings.lease_s
    return doomed


def end(batch: Batch, name: Name, state: AgentState, after_seq: int) -> int | None:
    """End a task whose log folds to `state`.

    If its unread items do not fit in one append, this takes some and returns the seq to call again with.
    """
    task = batch.tasks.get(*name)
    if task.last_seq != after_seq or not _must_end(batch, task):
        return None
    unread = pb.Unread()
    if task.unread:
        inbox.Allowance().fill(batch.db, task, unread)
    more = len(unread.items) < task.unread
    new = (
        [input_taken(unread.items)] if more else force_end(state, unread.items, pb.TASK_STATUS_CANCELLED, "")
    )
    if task.forced and not more:
        new[-1].task_ended.forced = True
    _append(batch, task, new)
    return task.last_seq if more else None


def _append(batch: Batch, task: TaskRow, new: list[pb.Event]) -> None:
    checked = applying.check(task, new, may_end=True)
    transitions.note_loss(batch, task)
    # The store writes under an epoch of its own, which fences out the last holder.
    task.epoch += 1
    task.entry, task.withheld = 0, None
    applying.record(batch, task, checked)
    logs.write(batch, task, new)
    applying.settle(batch, task, checked[-1])


def _must_end(batch: Batch, task: TaskRow) -> bool:
    if task.ended or task.blocked or not task.cancelled or lifecycle.is_leased(batch, task):
        return False
    if suspects.losses(task) >= suspects.FATAL:
        return True
    # A run that the runners have refused cannot clean up.
    return not _has_runner(batch, task) and (task.refused_at is not None or not _will_clean_up(batch, task))


def _why_blocked(batch: Batch, task: TaskRow) -> pb.Blocked | None:
    if task.blocked or task.cancelled or lifecycle.is_leased(batch, task):
        return None
    if (count := suspects.losses(task)) >= suspects.FATAL:
        message = f"Its runner was lost {count} times with no new result"
        return pb.Blocked(
            cause=pb.BLOCK_CAUSE_RESTART_LIMIT, message=message, version=task.claim_version or ""
        )
    if task.refused_at is not None and eligibility.fleet_of(batch, task.namespace).is_stranded(task):
        message = f"Every runner that may take it has handed it back: {eligibility.refusal(batch.db, task)}"
        return pb.Blocked(cause=pb.BLOCK_CAUSE_NEWER_LOG, message=message)
    return None


def _block(batch: Batch, task: TaskRow, why: pb.Blocked) -> None:
    """Calls that have started are left open, so the next runner treats them as after any other crash."""
    losses = suspects.losses(task)
    _append(batch, task, [pb.Event(waiting=pb.Waiting(on=pb.WAIT_ON_EXTERNAL, blocked=why))])
    # The event counted as a result. The losses are kept so that a cancel ends the task without a runner.
    task.takeovers = losses
    blocks.pass_on(batch, task)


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
    return bool(eligibility.fleet_of(batch, task.namespace).takers(task))
