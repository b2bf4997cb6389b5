"""Comparing a task's stored rows with those that its log gives, and putting them right."""

from collections.abc import Iterator

from msgspec.structs import replace
from sqlalchemy import Connection, delete, select

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_client.text import clip
from noeta_server.kernel.check import Violation
from noeta_server.store import effects, origins, snapshots, tables
from noeta_server.store.batch import Batch
from noeta_server.store.inbox import has_key
from noeta_server.store.replay import Replay
from noeta_server.store.rows import TaskRow, select_tasks
from noeta_server.store.statements import Args, Statement, arg, insert_into
from noeta_server.store.tables import events, inbox, refusals, requests, tasks

# A lost row may have granted claims that never wrote. No task is claimed this often between two appends.
_EPOCH_LEAP = 2**32
_SHOWN_CHARS = 80
_SHOWN_REQUESTS = 5
# What only the row knows. Without it the task is as after a crash of its runner.
_HISTORY_OF_CLAIMS = ("claim_number", "takeovers", "entry", "withheld", "refused_at", "review_at")
_CLAIM = ("status", "waiting_on", "wake_at", "due_at", "runner_id")

_ROW = Statement(select(tasks).where(tasks.c.key == arg(0)))
_REQUESTS = Statement(
    select(*list(requests.c)[1:]).where(requests.c.task_key == arg(0)).order_by(requests.c.key)
)
_ADD_REQUEST = insert_into(requests, skip=1)
_DROP_REQUEST = Statement(
    delete(requests).where(requests.c.task_key == arg(0), requests.c.request_id == arg(1))
)
_REFUSED = Statement(select(refusals.c.task_key).where(refusals.c.task_key == arg(0)).limit(1))


class Comparison:
    """The rows that a task has and those that it should have. `replay` has read all that `db` holds."""

    def __init__(self, db: Connection, replay: Replay) -> None:
        key = replay.origin.key
        row = _ROW.first(db, key)
        self.stored = None if row is None else TaskRow(*row)
        self.wanted = _wanted(db, replay, self.stored)
        have, want = (
            {row[1]: tuple(row) for row in _REQUESTS.rows(each, key)} for each in (db, replay.batch.db)
        )
        # By request id: the row that it should have, if any.
        self.requests: dict[bytes, Args | None] = {
            name: want.get(name) for name in want | have if want.get(name) != have.get(name)
        }
        self.unposted = _unposted(db, self.wanted)

    def differences(self) -> list[Violation]:
        found = []
        if self.stored is None:
            found.append(Violation(0, "row_missing", "the task has a log, but no row"))
        elif self.stored != self.wanted:
            found.append(Violation(0, "row_differs", "; ".join(_fields(self.stored, self.wanted))))
        if self.requests:
            names = [_shown(name) for name in list(self.requests)[:_SHOWN_REQUESTS]]
            listed = ", ".join(names) + (", …" if len(self.requests) > len(names) else "")
            found.append(Violation(0, "requests_differ", f"these are not as the log leaves them: {listed}"))
        if self.unposted:
            found.append(Violation(0, "post_missing", self.unposted))
        return found


def _unposted(db: Connection, task: TaskRow) -> str:
    """The end of a task is not posted to a relative whose row is missing at the time."""
    for row in select_tasks(db, task.namespace, [task.parent_id] if task.parent_id else []):
        parent = TaskRow(*row)
        if parent.ended and not task.ended and not task.cancelled:
            return "its parent has ended, but it has not been cancelled"
        if task.ended and not parent.ended and not has_key(db, parent, effects.report_key(task)):
            return "it has ended, but its parent has not been told"
    return ""


def _fields(stored: TaskRow, wanted: TaskRow) -> Iterator[str]:
    for name in TaskRow.__struct_fields__:
        has, wants = getattr(stored, name), getattr(wanted, name)
        if has != wants:
            yield f"{name} is {_shown(has)}, not {_shown(wants)}"


def _shown(value: object) -> str:
    return clip(repr(value).removeprefix("b"), _SHOWN_CHARS)


def _wanted(db: Connection, replay: Replay, stored: TaskRow | None) -> TaskRow:
    """The derived row, with as much of the stored claim as agrees with the log."""
    task, origin = replace(replay.task), replay.origin
    task.children, task.spawns = origins.offspring(db, origin)
    task.epoch = max(task.epoch, origin.epoch_floor)
    task.updated_at, task.review_at = max(replay.logged_at, replay.posted_at), None
    if stored is not None and stored.epoch >= task.epoch:
        task.epoch = stored.epoch
        keep_claim = stored.last_seq == task.last_seq and _claim_fits(stored, task)
        for name in _HISTORY_OF_CLAIMS + _CLAIM * keep_claim:
            setattr(task, name, getattr(stored, name))
        if task.status != pb.TASK_STATUS_WAITING:
            task.stalled = None
    elif not task.ended:
        task.epoch += _EPOCH_LEAP
        if task.status == pb.TASK_STATUS_READY and _REFUSED.rows(db, task.key):
            task.refused_at = task.review_at = task.updated_at
    # The clock may have been set back between the two.
    if stored is not None and stored.updated_at in (replay.logged_at, replay.posted_at or None):
        task.updated_at = stored.updated_at
    if task.cancelled and not task.ended and task.review_at is None:
        task.review_at = task.updated_at
    return task


def _claim_fits(stored: TaskRow, derived: TaskRow) -> bool:
    """Claims leave no event, so a live task may be ready or running whatever its log ends with."""
    held, wait = stored.runner_id is not None, (stored.waiting_on, stored.wake_at)
    if derived.ended:
        return False
    if stored.status == pb.TASK_STATUS_WAITING:
        due = stored.due_at is not None if held else stored.due_at == derived.wake_at
        return due and derived.status == stored.status and wait == (derived.waiting_on, derived.wake_at)
    status = pb.TASK_STATUS_RUNNING if held else pb.TASK_STATUS_READY
    return stored.status == status and stored.due_at is not None and wait == (pb.WAIT_ON_UNSPECIFIED, None)


def rebuild(batch: Batch, replay: Replay) -> list[Violation]:
    """Write one task's row and requests from its origin, log and inbox. Returns what was wrong with them.

    `replay` may be new, or already advanced in earlier reads so as to keep this transaction short.
    """
    for table in (tasks, events, inbox, requests, tables.origins):
        db = batch.reading(table)
    while not replay.step(db):
        pass
    if not replay.derivable:
        raise UnreadableLog(f"The log of task {replay.origin.id} is too damaged to rebuild its row from")
    rows = Comparison(db, replay)
    found, task, stored = rows.differences(), rows.wanted, rows.stored
    for request_id in rows.requests:
        batch.write(_DROP_REQUEST, (task.key, request_id))
    for row in filter(None, rows.requests.values()):
        batch.write(_ADD_REQUEST, row)
    if stored != task:
        batch.overwrite(task)
        origins.raise_floor(batch, task)
        if stored is None or stored.last_seq != task.last_seq:
            snapshots.drop(batch, task)
    if rows.unposted and replay.ending is not None:
        effects.tell_parent(batch, task, replay.ending)
    elif rows.unposted:
        effects.cancel_orphan(batch, batch.task(task.namespace, task.id))
    return found
