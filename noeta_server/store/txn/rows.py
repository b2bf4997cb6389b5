"""A task's row, as the transactions see it."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec
from sqlalchemy import ColumnElement, Select, func, select

from noeta_client import v1 as pb
from noeta_client.errors import TaskNotFound
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Lookup, arg, unindexed
from noeta_server.store.db.tables import tasks
from noeta_server.store.db.visibility import HIDDEN, NOT_YET, VISIBLE

Lock = Literal["wait", "nowait"] | None
# A namespace, and the id of a task or a runner in it.
Name = tuple[str, str]


class TaskRow(msgspec.Struct, gc=False):
    """A row of `tasks`.

    The fields are in three groups by how often they change, so that an update writes as few indexed columns
    as it can.
    """

    # These fields are fixed at creation, except that a hand-off changes the agent.
    key: int
    namespace: str
    id: str
    agent: str
    queue: str
    one_shot: bool
    created_at: float
    parent_id: str | None = None
    root_id: str | None = None
    # The ancestors' ids from the root down, each percent-encoded and followed by a slash.
    lineage: str = ""
    # The digest of the request that created the task, if that request had a dedupe key.
    digest: bytes | None = None
    # The ids of the tasks whose budgets cover this one, written as `lineage` is. The last may be its own.
    budgets: str | None = None
    # On a successor: the id of the first task in its line, and the count that its own id ends with.
    first_id: str | None = None
    generation: int | None = None
    # Its labels as a JSON object with sorted keys, if it has any.
    labels: str | None = None
    priority: int = 0

    # These fields change when the task is claimed, posted to or released.
    status: pb.TaskStatus.ValueType = pb.TASK_STATUS_WAITING
    waiting_on: pb.WaitOn.ValueType = pb.WAIT_ON_INPUT
    title: bytes | None = None
    answer: bytes | None = None
    error: bytes | None = None
    # The timer of a waiting task.
    wake_at: float | None = None
    # When a ready task became ready.
    ready_at: float | None = None
    # A ready task's place in the queue, which tasks/queueing.py explains. It is 0 for any other task, and for
    # a ready one that was imported or repaired, until a claim meets it.
    place: int = 0
    # How many tasks have been served ahead of this one while it was first in its band and lane.
    passes: int | None = None
    # The highest priority that a descendant has had, if that is above the task's own.
    lent_priority: int | None = None
    # When the lease of a claimed task runs out.
    lease_until: float | None = None
    # When the janitor should next check whether the store must end or block the task itself.
    review_at: float | None = None
    # When a runner first refused the task. It is cleared when a runner appends to the log.
    refused_at: float | None = None
    runner_id: str | None = None
    claim_number: int = 0
    epoch: int = 0
    # The number of claims that the task has lost since its last new result.
    takeovers: int = 0
    # A cancel of the whole task has been posted.
    cancelled: bool = False
    inbox_seq: int = 0
    cancel_seq: int = 0
    children: int = 0
    # For a root, the number of tasks that models have spawned in its tree.
    spawns: int = 0
    open_requests: int = 0
    # For a task that has a budget, its encoded Ledger.
    ledger: bytes | None = None
    # For a task under a budget, `called` is the model of its newest ModelCalled, and `stalled` is the message
    # of the budget that it is waiting on, if any.
    called: bytes | None = None
    stalled: bytes | None = None
    # How many of its calls have an unknown outcome, if any has.
    unknown_outcomes: int | None = None
    # True if its failure is known to have been dismissed or retried. This only spares a listing from reading
    # the task, so losing it changes no result.
    attended: bool | None = None
    # The only model that the task has called. It becomes empty once the task calls a second.
    sole_model: bytes | None = None
    # True once it has been posted a forced cancel, or has ended on one.
    forced: bool | None = None
    # While it is blocked: why, the version that could not go on, and the start of the message.
    block_cause: pb.BlockCause.ValueType | None = None
    block_version: bytes | None = None
    block_message: bytes | None = None
    # The task's own version, which is the one that last advanced it, and whether it must stay there.
    # `pinned` is None until the task is first advanced.
    agent_version: str | None = None
    pinned: bool | None = None
    # The version of the runner that claimed it last, and whether that version pins the tasks that it starts.
    claim_version: str | None = None
    claim_pins: bool | None = None
    # The versions that have blocked it since it last advanced, written as `lineage` is. This is never None
    # while it is blocked. They move to `once_blocked_by` when its own version advances it.
    blocked_by: str | None = None
    once_blocked_by: str | None = None
    # Empty, unless the task has been set aside from the main queue. dispatch/lanes.py explains it.
    lane: str = ""

    # These fields change with every append. None of them is indexed.
    updated_at: float = 0.0
    last_seq: int = 0
    inbox_taken: int = 0
    # `entry` is the number of the current claim's newest append entry. If that entry's intent was withheld,
    # `withheld` is a serialized AppendResult that says why.
    entry: int = 0
    withheld: bytes | None = None
    tool_calls: int = 0
    # Serialized Usage messages: the task's total, and that of its newest reply.
    usage: bytes | None = None
    last_usage: bytes | None = None
    # What has happened to it since its last event; see tasks/records/transitions.py.
    transitions: bytes | None = None
    # An encoded Counter, which tasks/tallies explains.
    counter: bytes | None = None

    @property
    def ended(self) -> bool:
        return self.status >= pb.TASK_STATUS_DONE

    @property
    def blocked(self) -> bool:
        return self.block_cause is not None

    @property
    def may_need_person(self) -> bool:
        """Whether the task has stopped for a person, which gives an outcome to anyone who waits on an
        ancestor.
        """
        return bool(self.open_requests or self.stalled) or self.blocked

    @property
    def claimable_at(self) -> float | None:
        """The value of `tables.CLAIMABLE_AT` for this row."""
        if self.lease_until is not None:
            return self.lease_until
        return self.wake_at if self.ready_at is None else self.ready_at

    def lease_expired(self, now: float) -> bool:
        return self.lease_until is None or self.lease_until <= now

    @property
    def unread(self) -> int:
        return self.inbox_seq - self.inbox_taken

    @property
    def turn_closed(self) -> bool:
        """Whether this is an interactive task that has nothing to do until a person speaks."""
        waits = self.status == pb.TASK_STATUS_WAITING and self.waiting_on == pb.WAIT_ON_INPUT
        return waits and not self.one_shot and not self.unread

    @property
    def version(self) -> int:
        """A number that grows with every event and every post."""
        return self.last_seq + self.inbox_seq

    @property
    def tree_id(self) -> str:
        return self.root_id or self.id

    @property
    def line_id(self) -> str:
        """The id that its creator knows it by."""
        return self.first_id or self.id

    @property
    def child_lineage(self) -> str:
        """What the lineage of each of its descendants starts with."""
        return self.lineage + path_step(self.id)

    def ancestors(self) -> list[str]:
        return ids_in(self.lineage)

    def held_by(self, runner: pb.RunnerIdentity, lease: pb.Lease) -> bool:
        return self.runner_id == runner.id and self.epoch == lease.epoch

    def inbox_notice(self) -> pb.InboxWord:
        return pb.InboxWord(task_id=self.id, last_seq=self.inbox_seq, cancel_seq=self.cancel_seq)


_STATUS, _REVIEW_AT = map(TaskRow.__struct_fields__.index, ("status", "review_at"))
_HIDDEN = Lookup(lambda keys: select(tasks.c.key).where(tasks.c.key.in_(keys), HIDDEN))


def path_step(task_id: str) -> str:
    return f"{quote(task_id, safe='')}/"


def ids_in(path: str) -> list[str]:
    return [unquote(part) for part in path.split("/")[:-1]]


def descends_from(top: TaskRow) -> ColumnElement[bool]:
    return func.substr(tasks.c.lineage, 1, len(top.child_lineage)) == top.child_lineage


def below(top: TaskRow) -> Select[*tuple[Any, ...]]:
    """Make the condition that selects a task's descendants."""
    return select(tasks).where(
        tasks.c.root_id == top.tree_id, tasks.c.namespace == top.namespace, descends_from(top)
    )


def no_such_task(task_id: str) -> TaskNotFound:
    return TaskNotFound(f"There is no task {task_id!r}; `noeta tasks` lists them")


@cache
def _by_ids(lock: Lock) -> Lookup:
    query = select(tasks).where(unindexed(tasks.c.namespace) == arg(0))
    if lock:
        query = query.order_by(tasks.c.id).with_for_update(nowait=lock == "nowait")
    else:
        query = query.where(VISIBLE)
    # Locked rows go to the identity map, which keeps its own copy of any row that has unwritten changes.
    return Lookup(lambda ids: query.where(tasks.c.id.in_(ids)), fixed=1, ignoring=[tasks] if lock else [])


def select_tasks(
    db: AnyConnection, namespace: str, ids: Iterable[str], *, lock: Lock = None
) -> Iterator[Any]:
    """The rows of those ids that exist and are visible. Pass locked rows to `IdentityMap.adopt`."""
    rows = _by_ids(lock).rows(db, sorted(ids), namespace)
    return _without_hidden(db, list(rows)) if lock else rows


def _without_hidden(db: AnyConnection, rows: list[Any]) -> Iterator[Any]:
    """Drop the hidden rows.

    Only an ended or unpublished task can be hidden, so an append needs no second query.
    """
    maybe_hidden = [
        row[0] for row in rows if row[_STATUS] >= pb.TASK_STATUS_DONE or row[_REVIEW_AT] == NOT_YET
    ]
    if not maybe_hidden:
        return iter(rows)
    hidden = {key for (key,) in _HIDDEN.rows(db, maybe_hidden)}
    return (row for row in rows if row[0] not in hidden)


def read_task(db: AnyConnection, namespace: str, task_id: str) -> TaskRow:
    row = next(select_tasks(db, namespace, [task_id]), None)
    if row is None:
        raise no_such_task(task_id)
    return TaskRow(*row)
