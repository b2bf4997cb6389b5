"""Finding the tasks that are blocked, resuming one, and passing one on to another version."""

from typing import Any

from sqlalchemy import Select, select

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word, status_word
from noeta_client.errors import InvalidRequest, NotBlocked
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Lookup, arg, unindexed
from noeta_server.store.db.tables import tasks
from noeta_server.store.tasks.placement import eligibility, lifecycle, suspects
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow, below, path_step

IS_BLOCKED = tasks.c.block_cause.is_not(None)

_ROOTS = select(tasks.c.root_id).where(unindexed(tasks.c.namespace) == arg(0), IS_BLOCKED).distinct()
_TREES = Lookup(lambda ids: _ROOTS.where(tasks.c.root_id.in_(ids)), fixed=1)


def summary(task: TaskRow) -> pb.Blocked | None:
    """As much of a block as the row holds. The last event of the log has all of it."""
    if task.block_cause is None:
        return None
    version, message = (task.block_version or b"").decode(), (task.block_message or b"").decode()
    return pb.Blocked(cause=task.block_cause, message=message, version=version, task_id=task.id)


def blocked_below(top: TaskRow) -> Select[*tuple[Any, ...]]:
    return below(top).where(IS_BLOCKED)


def blocked_descendant(db: AnyConnection, top: TaskRow) -> TaskRow | None:
    row = db.execute(blocked_below(top).limit(1)).first() if top.children else None
    return None if row is None else TaskRow(*row)


def blocked_trees(db: AnyConnection, namespace: str, root_ids: set[str]) -> set[str]:
    """Return the ids of those trees in which some descendant is blocked."""
    return {root_id for (root_id,) in _TREES.rows(db, sorted(root_ids), namespace)}


def pass_on(batch: Batch, task: TaskRow) -> None:
    """Record which version has just blocked a task, and give the task to another if a live one may take it.

    The task is then ready again before the commit, so nobody is told that it was blocked.
    """
    fleet = eligibility.fleet_of(batch, task.namespace)
    if task.block_cause != pb.BLOCK_CAUSE_NEWER_LOG:
        # A claim that was granted before the store kept versions may have been any runner's.
        culprits = [task.claim_version] if task.claim_version else sorted(fleet.recent_versions(task))
        task.blocked_by = (task.blocked_by or "") + "".join(map(path_step, culprits))
    if fleet.takers(task) or fleet.awaits_own_version(task):
        try_again(batch, task)


def try_again(batch: Batch, task: TaskRow) -> None:
    """Make a blocked task ready for the versions and runners that have not turned it down."""
    suspects.give_fresh_start(task)
    lifecycle.make_ready(batch, task)
    if task.refused_at is not None:
        task.review_at = batch.now


def resume(batch: Batch, task: TaskRow) -> None:
    """Make a blocked task ready, even for the versions and runners that have turned it down."""
    suspects.give_fresh_start(task)
    eligibility.forget_refusals(batch, task)
    task.refused_at = None
    lifecycle.unblock(batch, task)


def check_resume(batch: Batch, task: TaskRow, resume: pb.Resume) -> None:
    if task.block_cause is None:
        descendant = blocked_descendant(batch.db, task)
        advice = f"resume its descendant {descendant.id}" if descendant else f"see `noeta show {task.id}`"
        raise NotBlocked(f"Task {task.id} is {status_word(task.status)}, not blocked; {advice}")
    if resume.choice and task.block_cause != pb.BLOCK_CAUSE_REPLAY_CONFLICT:
        cause = enum_word(pb.BlockCause, task.block_cause)
        raise InvalidRequest(
            f"Task {task.id} has no conflict to settle: it is blocked by {cause}; "
            "resume it with neither reuse nor rerun"
        )
