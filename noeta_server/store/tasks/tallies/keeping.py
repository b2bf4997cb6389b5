"""Keeping tallies in the transactions that they count, so that a crash or a resent append changes none.

A claimed task's open tally is in its row, which every append writes anyway. It moves to `tallies` when the
claim ends or a later minute is counted, so a step seldom costs a write of its own.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import astuple
from sqlalchemy import delete, update

from noeta_client import v1 as pb
from noeta_server.store.db.statements import insert_into
from noeta_server.store.db.tables import tallies
from noeta_server.store.tasks.tallies.counting import OUTCOMES, USAGE, Counter, LogCount, Tally
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_INSERT = insert_into(tallies, skip=1)
_decode, _encode = msgspec.msgpack.Decoder(Counter).decode, msgspec.msgpack.Encoder().encode
_NEW = Counter()


def read(stored: bytes | None) -> Counter:
    """A counter that is damaged starts again, and `noeta verify` finds what it has lost."""
    try:
        return _decode(stored) if stored else Counter()
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Counter()


def _write(batch: Batch, task: TaskRow, counter: Counter, closed: Sequence[Tally]) -> None:
    task.counter = None if counter == _NEW else _encode(counter)
    for tally in closed:
        batch.db.defer(_INSERT, (task.key, task.namespace, *astuple(tally)))


def count_event(batch: Batch, task: TaskRow, kind: str, event: pb.Event) -> None:
    # A replay has no claims to end its tallies, so it uses a LogCount. A workflow's records count nothing.
    if batch.scratch or (kind == "extension_recorded" and not event.extension_recorded.HasField("core")):
        return
    # After a reply from the task's only model, the counter already has the name that this call gives.
    if kind == "model_called" and task.sole_model and task.last_usage:
        return
    counter = read(task.counter)
    closed: list[Tally] = []
    counter.count(kind, event, task.agent, batch.now, closed)
    _write(batch, task, counter, closed)


def count_claim(batch: Batch, task: TaskRow, waited_s: float) -> None:
    counter = read(task.counter)
    closed: list[Tally] = []
    counter.close(closed)
    counter.tally_for(task.agent, batch.now, closed).wait = max(waited_s, 0.0)
    _write(batch, task, counter, closed)


def close(batch: Batch, task: TaskRow) -> None:
    """Call this whenever a task is left unclaimed, since readers look only in the rows of claimed tasks."""
    if task.counter and (counter := read(task.counter)).open:
        closed: list[Tally] = []
        counter.close(closed)
        _write(batch, task, counter, closed)


def add(batch: Batch, task: TaskRow, counted: LogCount) -> None:
    """Store the count of the whole log of a task that has no tallies."""
    _write(batch, task, counted.counter, counted.tallies)


def clear(batch: Batch, cleared: Sequence[TaskRow]) -> None:
    """Forget all that these tasks' logs can give again, which leaves their waits."""
    for task in cleared:
        close(batch, task)
    own = tallies.c.task_key.in_([task.key for task in cleared])
    batch.db.execute(delete(tallies).where(own, tallies.c.wait.is_(None)))
    batch.db.execute(update(tallies).where(own).values(dict.fromkeys(OUTCOMES + USAGE, 0)))
