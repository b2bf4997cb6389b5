"""Which log each fork continues. Links are by key, since a deleted task's id can be used again."""

from collections.abc import Iterator, Sequence

from sqlalchemy import select

from noeta_client.errors import InvalidRequest
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Lookup, Statement, arg, insert_into, unindexed
from noeta_server.store.db.tables import forks, hidden_logs, tasks
from noeta_server.store.db.visibility import HIDDEN, VISIBLE
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow, read_task

_LINK, _HIDE = insert_into(forks), insert_into(hidden_logs)
_LINKS = Lookup(lambda keys: select(forks).where(forks.c.task_key.in_(keys)))
_TASK = Statement(select(tasks).where(tasks.c.key == arg(0), VISIBLE))
_SIBLING_FORK = Statement(
    select(tasks.c.id)
    .where(forks.c.source_key == arg(0), tasks.c.key == forks.c.task_key)
    .where(unindexed(tasks.c.parent_id) == arg(1))
    .limit(1)
)
# A deleted task's log counts as hidden at once, though its row may take a while to go.
_HIDDEN = Statement(
    select(hidden_logs.c.key, hidden_logs.c.last_seq)
    .where(hidden_logs.c.namespace == arg(0), hidden_logs.c.id == arg(1))
    .union_all(
        select(tasks.c.key, tasks.c.last_seq).where(
            unindexed(tasks.c.namespace) == arg(0), tasks.c.id == arg(1), HIDDEN
        )
    ),
    # No operation can load a hidden task, and an import writes the ones that it adds at once.
    ignoring=[tasks],
)


def link(batch: Batch, key: int, source_key: int, through: int) -> None:
    batch.db.defer(_LINK, (key, source_key, through))


def hide(batch: Batch, log: TaskRow) -> None:
    batch.db.defer(_HIDE, (log.key, log.namespace, log.id, log.last_seq))


def sources_of(db: AnyConnection, keys: Sequence[int]) -> dict[int, tuple[int, int]]:
    """Map each of these logs that is a fork to its source's key and the last event of the source that it
    uses.
    """
    return {key: (source_key, through) for key, source_key, through in _LINKS.rows(db, keys)}


def history_of(db: AnyConnection, task: TaskRow) -> Iterator[TaskRow]:
    """Yield the task, and then each task that its history comes from, as far as the store still has them."""
    yield task
    key = task.key
    while source := sources_of(db, [key]).get(key):
        key = source[0]
        if row := _TASK.first(db, key):
            yield TaskRow(*row)


def next_attempt_of(db: AnyConnection, task: TaskRow) -> str:
    """The id of a sibling that continues this task's log, or empty if it has none."""
    row = _SIBLING_FORK.first(db, task.key, task.parent_id)
    return str(row[0]) if row else ""


def stand_in(key: int, namespace: str, task_id: str, last_seq: int) -> TaskRow:
    """Make a partial TaskRow that has just the fields that reading a log needs."""
    return TaskRow(key, namespace, task_id, "", "", False, 0.0, last_seq=last_seq)


def hidden_behind(db: AnyConnection, namespace: str, task_id: str, key: int) -> TaskRow | None:
    """Find a hidden log with this id: either the log with this key, or one of its sources at any depth."""
    lengths = {row[0]: row[1] for row in _HIDDEN.rows(db, namespace, task_id)}
    while lengths and key not in lengths:
        if (source := sources_of(db, [key]).get(key)) is None:
            return None
        key = source[0]
    return stand_in(key, namespace, task_id, lengths[key]) if lengths else None


def read_for(db: AnyConnection, namespace: str, task_id: str, fork_id: str) -> TaskRow:
    """Find the log that `task_id` names in a fork's history.

    It may be a deleted task's log, whose id was reused.
    """
    if fork_id not in ("", task_id):
        fork = read_task(db, namespace, fork_id)
        if hidden := hidden_behind(db, namespace, task_id, fork.key):
            return hidden
    return read_task(db, namespace, task_id)


def check_distinct(batch: Batch, namespace: str, task_id: str, source_key: int) -> None:
    """Refuse a fork whose history already has its id.

    Logs name their sources by id, so it would be ambiguous.
    """
    if hidden_behind(batch.db, namespace, task_id, source_key):
        raise InvalidRequest(f"That history includes a deleted task with the id {task_id}; use a new key")
