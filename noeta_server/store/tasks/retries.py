"""Retrying: a failed turn is reopened in place, and a failed task goes on in a successor."""

import asyncio
import shlex
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_client.contract.reasons import failure_reason
from noeta_client.errors import DedupeConflict, InvalidRequest, NotRetryable, TaskLive
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.database import Database
from noeta_server.store.db.tables import tasks
from noeta_server.store.tasks import blocks, creation, unknowns
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.tasks.records import forks, pages, successors
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.rows import TaskRow, below, select_tasks
from noeta_server.store.txn.wakeups import Wakeups

_STOPPING_S = 20.0
_ASKED = pb.InboxBody(retry=pb.RetryAsked())


class Obstacle(NamedTuple):
    """Why a task cannot be retried, and what to do instead."""

    why: str
    remedy: str


def retry(batch: Batch, caller: Caller, request: pb.RetryRequest) -> pb.Accepted:
    name, key, db = (caller.namespace, request.task_id), request.dedupe_key, batch.db
    task = successors.lock_newest(batch, *name) or batch.tasks.get(*name)
    if (earlier := inbox.find_key_in_line(batch, task, key)) is not None:
        if earlier.digest != inbox.digest_of(_ASKED):
            raise DedupeConflict(f"The key {key!r} was already posted with other content; use a new key")
        return pb.Accepted(task_id=earlier.task_id, inbox_seq=earlier.seq, repeat=True)
    if _is_retried(db, task, request.task_id):
        return pb.Accepted(task_id=task.id, repeat=True)
    # The lock keeps the parent from ending, or from starting another attempt, during this check.
    parent = batch.tasks.find(task.namespace, task.parent_id) if task.parent_id else None
    if found := obstacle(db, task, parent):
        raise NotRetryable(f"Task {task.id} cannot be retried: {found.why}. Instead: {found.remedy}")
    if task.ended and (live := _live_descendant(db, task)):
        raise TaskLive(f"Task {task.id} cannot be retried until its descendant {live} has stopped")
    if request.secrets and not task.ended:
        raise InvalidRequest(
            f"The failed turn of task {task.id} still has its secrets; send new ones with a message"
        )
    retried = _make_successor(batch, task, parent, bool(request.secrets)) if task.ended else task
    inbox.add(batch, retried, _ASKED, key, caller.name)
    after_seq = 0 if task.ended else task.last_seq
    return pb.Accepted(task_id=retried.id, inbox_seq=retried.inbox_seq, after_seq=after_seq)


def _has_failed(task: TaskRow) -> bool:
    """A live task has an error from the end of a failed turn until it next waits."""
    if task.ended:
        return task.status == pb.TASK_STATUS_FAILED
    return bool(task.error) and not (task.one_shot or task.cancelled)


def _is_retried(db: AnyConnection, newest: TaskRow, named_id: str) -> bool:
    """Whether someone else has already retried the named task, and that has not gone wrong."""
    if newest.id == named_id or _has_failed(newest) or newest.blocked or newest.cancelled:
        return False
    return pages.read_created(db, newest).HasField("retried_at")


def obstacle(db: AnyConnection, task: TaskRow, parent: TaskRow | None) -> Obstacle | None:
    quoted = shlex.quote(task.id)
    if blocked := task if task.blocked else None if task.ended else blocks.blocked_descendant(db, task):
        who = "it" if blocked is task else f"its descendant {blocked.id}"
        return Obstacle(f"{who} is blocked, and has not failed", f"noeta resume {shlex.quote(blocked.id)}")
    if not _has_failed(task):
        why = f"it is {status_word(task.status)}, and has not failed"
        if task.ended:
            return Obstacle(why, f"noeta fork {quoted}")
        return Obstacle(why, f"noeta send {quoted} TEXT" if task.turn_closed else f"noeta show {quoted}")
    if failure_reason(task.status, (task.error or b"").decode()) == "blocked":
        return Obstacle(
            "a plugin refused its message", f"noeta {'fork' if task.ended else 'send'} {quoted} TEXT"
        )
    if not task.ended:
        return None
    failure = pages.read_last(db, task).event.task_ended.failure
    if failure.cleaned_up:
        return Obstacle(failure.cleaned_up, failure.remedy)
    return _parent_obstacle(db, task, parent, failure.remedy or f"noeta fork {quoted}") or _unresolved_step(
        db, task, failure
    )


def _parent_obstacle(db: AnyConnection, task: TaskRow, parent: TaskRow | None, fork: str) -> Obstacle | None:
    if parent is None:
        return None
    if attempt := forks.next_attempt_of(db, task):
        return Obstacle("its wave has already tried it again", f"noeta show {shlex.quote(attempt)}")
    if parent.status == pb.TASK_STATUS_FAILED:
        top = parent
        while (above := successors.find(db, top.namespace, top.parent_id or "")) and _has_failed(above):
            top = above
        return Obstacle("its parent has failed too", f"noeta retry {shlex.quote(top.id)}")
    if parent.ended:
        return Obstacle("its parent has ended without it", fork)
    return None


def _unresolved_step(db: AnyConnection, task: TaskRow, failure: pb.RunFailure) -> Obstacle | None:
    items = unknowns.resolutions_for_retry(db, task) if failure.unknown_steps else []
    bodies = (item.body.resolved for item in items)
    settled = {(each.task_id, each.seq) for each in bodies if each.HasField("happened")}
    for step in failure.unknown_steps:
        step.task_id = step.task_id or task.id
        if (step.task_id, step.seq) not in settled:
            why = f"the step {step.name!r} may have taken effect, so a person must first check whether it did"
            return Obstacle(why, unknowns.remedy_for(step))
    return None


def _make_successor(batch: Batch, task: TaskRow, parent: TaskRow | None, has_secrets: bool) -> TaskRow:
    created = creation.plan_successor(batch, task, ())
    created.history_from, created.history_through = task.id, task.last_seq
    created.retries += 1
    created.has_secrets = has_secrets
    creation.mark_as_retry(batch, task, created)
    successor = creation.create_successor(batch, task, created, ())
    creation.carry_over(batch, task, successor)
    task.attended = True
    inbox.deliver(batch, parent, pb.InboxBody(child_retried=pb.ChildRetried(child_id=task.line_id)), "")
    return successor


def _live_descendant(db: AnyConnection, task: TaskRow) -> str | None:
    live = below(task).with_only_columns(tasks.c.id).where(tasks.c.status < pb.TASK_STATUS_DONE)
    return db.scalar(live.order_by(tasks.c.key.desc()).limit(1)) if task.children else None


def _still_stopping(db: AnyConnection, namespace: str, task_id: str) -> str | None:
    task = successors.read_newest(db, namespace, task_id)
    return _live_descendant(db, task) if task.status == pb.TASK_STATUS_FAILED else None


def with_children(db: AnyConnection, namespace: str, task_ids: Sequence[str]) -> list[str]:
    return [task.id for task in starmap(TaskRow, select_tasks(db, namespace, task_ids)) if task.children]


async def let_descendants_stop(database: Database, wakeups: Wakeups, caller: Caller, task_id: str) -> None:
    """Wait a little for the cancelled descendants of a failed task, whose logs a retry goes on from."""
    try:
        async with asyncio.timeout(_STOPPING_S):
            while live := await database.read(_still_stopping, caller.namespace, task_id):
                with wakeups.follow(caller, live) as follower:
                    task = await database.read(successors.find, caller.namespace, live)
                    if task is not None and not task.ended:
                        await follower.changed.wait()
    except TimeoutError:
        # The retry itself says which descendant is in its way.
        return
