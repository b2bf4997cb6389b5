"""Comparing a task's stored rows with those that its log gives, and repairing them."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from sqlalchemy import delete, func, select

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_client.errors import UnreadableLog
from noeta_server.kernel.task.check import Violation
from noeta_server.store.db import tables
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Args, Lookup, Statement, arg, insert_into
from noeta_server.store.db.tables import inbox, refusals, requests, turns
from noeta_server.store.db.visibility import NOT_YET
from noeta_server.store.tasks import applying
from noeta_server.store.tasks.delivery import broadcasts
from noeta_server.store.tasks.placement import lifecycle
from noeta_server.store.tasks.records import origins, snapshots
from noeta_server.store.tasks.records.stepping import Window
from noeta_server.store.tasks.tallies import keeping
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow, select_tasks
from noeta_server.store.verify import tally_entries
from noeta_server.store.verify.index_entries import IndexEntries
from noeta_server.store.verify.replay import Replay

# A rebuilt row's epoch jumps by this much, to pass any claim that the lost row granted and that never
# appended. No task is claimed this often between two appends.
_EPOCH_LEAP = 2**32
_SHOWN_CHARS = 80
_SHOWN_REQUESTS = 5
# These fields cannot be derived from the log. If they are lost, the task goes on as after a crash of its
# runner.
_HISTORY_OF_CLAIMS = (
    "claim_number",
    "takeovers",
    "entry",
    "withheld",
    "refused_at",
    "review_at",
    "lent_priority",
    "transitions",
)
# Nor can these. A task that loses them may go to any version, unless its origin pins it.
_VERSIONS = (
    "agent_version",
    "pinned",
    "claim_version",
    "claim_pins",
    "blocked_by",
    "once_blocked_by",
    "lane",
)
_CLAIM = ("status", "waiting_on", "wake_at", "ready_at", "place", "passes", "lease_until", "runner_id")

_REQUESTS = Lookup(
    lambda keys: (
        select(*list(requests.c)[1:])
        .where(requests.c.task_key.in_(keys))
        .order_by(requests.c.task_key, requests.c.key)
    )
)
_ADD_REQUEST = insert_into(requests, skip=1)
_DROP_REQUEST = Statement(
    delete(requests).where(requests.c.task_key == arg(0), requests.c.request_id == arg(1))
)
_TURNS = Lookup(
    lambda keys: select(turns).where(turns.c.task_key.in_(keys)).order_by(turns.c.task_key, turns.c.seq)
)
_ADD_TURN = insert_into(turns)
_DROP_TURNS = Statement(delete(turns).where(turns.c.task_key == arg(0)))
_REFUSED = Lookup(lambda keys: select(refusals.c.task_key).where(refusals.c.task_key.in_(keys)).distinct())
_POSTED = Lookup(
    lambda keys: select(inbox.c.dedupe_key).where(inbox.c.task_key == arg(0), inbox.c.dedupe_key.in_(keys)), 1
)
_OWN, _BELOW = tables.origins.c, tables.origins.alias("below").c
# These count a task's children, and the tasks that models have spawned in the tree of which it is the root.
_COUNTS = [
    select(func.count()).where(_BELOW.namespace == _OWN.namespace, link == _OWN.id).scalar_subquery()
    for link in (_BELOW.parent_id, _BELOW.spawned_in)
]
_OFFSPRING = Lookup(lambda keys: select(_OWN.key, *_COUNTS).where(_OWN.key.in_(keys)))


class Comparison:
    """The rows that a task has and those that it should have.

    `replay` must have read to the end of the window. Call `find_unposted` to fill in `unposted`.
    """

    def __init__(self, window: Window, replay: Replay) -> None:
        key, self._ending = replay.origin.key, replay.ending
        self.stored = window.task(key)
        self.wanted = _wanted(window, replay, self.stored)
        derived = _REQUESTS.rows(replay.batch.db, [key])
        have, want = ({row[1]: row for row in rows} for rows in (window.rows(_REQUESTS, key), derived))
        # For each request that differs: the row that it should have, or None if it should have no row.
        self.requests: dict[bytes, Args | None] = {
            name: want.get(name) for name in want | have if want.get(name) != have.get(name)
        }
        self._turns = [tuple(row) for row in _TURNS.rows(replay.batch.db, [key])]
        self._turns_differ = self._turns != [tuple(row) for row in window.rows(_TURNS, key)]
        self.index = IndexEntries(window, self.wanted, replay.searched)
        self.counted = replay.counted
        self.tallies_differ = self.stored is not None and tally_entries.differ(
            window, self.stored, self.counted
        )
        self.unposted = ""

    @property
    def reports_to_parent(self) -> bool:
        """Only the last task of a line tells the parent that it has ended."""
        return self._ending is not None and not self._ending.continued_as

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
        if self._turns_differ:
            found.append(Violation(0, "turns_differ", "its turns are not listed as the log leaves them"))
        if self.stored is not None and self.index.differ:
            found.append(Violation(0, "index_differs", "it is not indexed by its own labels and words"))
        if self.tallies_differ:
            found.append(Violation(0, "tallies_differ", "its totals over time are not what its log gives"))
        if self.unposted:
            found.append(Violation(0, "post_missing", self.unposted))
        return found

    def write_entries(self, batch: Batch) -> None:
        for request_id in self.requests:
            batch.db.defer(_DROP_REQUEST, (self.wanted.key, request_id))
        for row in filter(None, self.requests.values()):
            batch.db.defer(_ADD_REQUEST, row)
        if self._turns_differ:
            batch.db.defer(_DROP_TURNS, (self.wanted.key,))
            for row in self._turns:
                batch.db.defer(_ADD_TURN, row)

    def post_missing(self, batch: Batch) -> None:
        task = self.wanted
        if self.unposted and self._ending is not None:
            applying.tell_parent(batch, task, self._ending)
        elif self.unposted:
            applying.cancel_orphan(batch, batch.tasks.get(task.namespace, task.id))


def find_unposted(db: AnyConnection, namespace: str, comparisons: Sequence[Comparison]) -> None:
    """Find the parents and children that were not told of a task's end, because their row was missing at the
    time.
    """
    families: dict[str, list[Comparison]] = {}
    for each in comparisons:
        if each.wanted.parent_id:
            families.setdefault(each.wanted.parent_id, []).append(each)
    for row in select_tasks(db, namespace, families):
        parent = TaskRow(*row)
        children = families[parent.id]
        if parent.ended:
            orphans = [each for each in children if not each.wanted.ended and not each.wanted.cancelled]
            if orphans and not broadcasts.is_unfinished(db, parent):
                for child in orphans:
                    child.unposted = "its parent has ended, but it has not been cancelled"
            continue
        ended = {
            applying.report_key(db, each.wanted).encode(): each for each in children if each.reports_to_parent
        }
        for key in ended.keys() - {key for (key,) in _POSTED.rows(db, list(ended), parent.key)}:
            ended[key].unposted = "it has ended, but its parent has not been told"


def _fields(stored: TaskRow, wanted: TaskRow) -> Iterator[str]:
    for name in TaskRow.__struct_fields__:
        has, wants = getattr(stored, name), getattr(wanted, name)
        if has != wants:
            yield f"{name} is {_shown(has)}, not {_shown(wants)}"


def _shown(value: object) -> str:
    return clip(repr(value).removeprefix("b"), _SHOWN_CHARS)


def _wanted(window: Window, replay: Replay, stored: TaskRow | None) -> TaskRow:
    """Return the row that the task should have: the derived one, keeping the stored claim if it agrees with
    the log.
    """
    task, origin = replace(replay.task), replay.origin
    # The task may have been deleted since its origin was read.
    for _, children, spawns in window.rows(_OFFSPRING, task.key):
        task.children, task.spawns = children, spawns
    task.epoch = max(task.epoch, origin.epoch_floor)
    # The log does not say this, and no result depends on it.
    task.attended = stored.attended if stored else None
    task.updated_at, task.review_at = max(replay.logged_at, replay.posted_at), None
    if replay.has_unread_resume and not (stored and stored.blocked):
        # Only the row knows whether the resume came before the block. If it did, the task blocks again.
        lifecycle.unblock(replay.batch, task)
    # The counter is compared along with the stored tallies. It is copied last, since unblocking changes it.
    task.counter = stored.counter if stored else None
    if stored is not None and stored.epoch >= task.epoch:
        task.epoch = stored.epoch
        keep_claim = stored.last_seq == task.last_seq and _claim_fits(stored, task)
        for name in _HISTORY_OF_CLAIMS + _VERSIONS + _CLAIM * keep_claim:
            setattr(task, name, getattr(stored, name))
        if task.status != pb.TASK_STATUS_WAITING:
            lifecycle.forget_why_waiting(task)
    elif not task.ended:
        task.epoch += _EPOCH_LEAP
        if window.rows(_REFUSED, task.key):
            task.refused_at = task.review_at = task.updated_at
    if origin.pinned_to:
        task.agent_version, task.pinned = origin.pinned_to, True
    if task.blocked and task.blocked_by is None:
        task.blocked_by = ""
    # Either time is accepted, since the clock may have been set back between the last event and the last
    # post.
    if stored is not None and stored.updated_at in (replay.logged_at, replay.posted_at or None):
        task.updated_at = stored.updated_at
    if task.cancelled and not task.ended and task.review_at is None:
        task.review_at = task.updated_at
    return task


def _claim_fits(stored: TaskRow, derived: TaskRow) -> bool:
    """Return whether the stored status, claim and timer are possible after the task's log.

    Claims leave no event, so a live task may be ready or running whatever its log ends with.
    """
    held, wait = stored.runner_id is not None, (stored.waiting_on, stored.wake_at)
    if stored.place and stored.status != pb.TASK_STATUS_READY:
        return False
    if derived.ended or held != (stored.lease_until is not None):
        return False
    if stored.status == pb.TASK_STATUS_WAITING:
        unqueued = stored.ready_at in (None, NOT_YET)
        return unqueued and derived.status == stored.status and wait == (derived.waiting_on, derived.wake_at)
    status = pb.TASK_STATUS_RUNNING if held else pb.TASK_STATUS_READY
    queued = stored.ready_at is not None
    return stored.status == status and queued != held and wait == (pb.WAIT_ON_UNSPECIFIED, None)


def rebuild(batch: Batch, replay: Replay) -> list[Violation]:
    """Write one task's row and requests from its origin, log and inbox. Returns what was wrong with them.

    `replay` may be new, or already advanced in earlier reads so as to keep this transaction short.
    """
    db = batch.db
    window = Window(db, [replay.origin.key])
    while not replay.step(window):
        pass
    if not replay.derivable:
        raise UnreadableLog(f"The log of task {replay.origin.id} is too damaged to rebuild its row from")
    rows = Comparison(window, replay)
    find_unposted(db, replay.origin.namespace, [rows])
    found, task, stored = rows.differences(), rows.wanted, rows.stored
    rows.write_entries(batch)
    if found:
        rows.index.replace(batch)
    if rows.tallies_differ or stored != task:
        keeping.clear(batch, [task])
        keeping.add(batch, task, rows.counted)
    if stored != task:
        batch.tasks.overwrite(task)
        batch.outbox.readied = True
        origins.raise_floor(batch, task)
        if stored is None or stored.last_seq != task.last_seq:
            snapshots.drop(batch, task)
    rows.post_missing(batch)
    return found
