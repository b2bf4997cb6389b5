"""Lines of successors: a run that goes on in a new task, as FIRST, FIRST.1, FIRST.2 and so on.

No row points to a later one. A successor's row has its place in the line, which one index keeps in order.
So a look-up costs the same in a line of any length, whichever of its other tasks have been deleted.
"""

from collections.abc import Iterator
from itertools import starmap

from sqlalchemy import ColumnElement, func, select

from noeta_client import v1 as pb
from noeta_client.contract.keys import split_id
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import MOST_IDS, Statement, arg, unindexed
from noeta_server.store.db.tables import tasks
from noeta_server.store.db.visibility import VISIBLE
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow, no_such_task, select_tasks

# Takes a namespace, a line's first id, a generation to start after, and a count.
_LATER = (
    select(tasks)
    .where(unindexed(tasks.c.namespace) == arg(0), tasks.c.first_id == arg(1), tasks.c.generation > arg(2))
    .where(VISIBLE)
    .limit(arg(3))
)
_OLDEST_FIRST = Statement(_LATER.order_by(tasks.c.generation))
_NEXT = Statement(_LATER.with_only_columns(tasks.c.id).order_by(tasks.c.generation))
_NEWEST = Statement(_LATER.with_only_columns(tasks.c.id).order_by(tasks.c.generation.desc()))

_later = tasks.alias("later").c
# For a row of `tasks`: the id of the next task in its line, or NULL.
NEXT_ID: ColumnElement[str] = (
    select(_later.id)
    .where(unindexed(_later.namespace) == tasks.c.namespace)
    .where(_later.first_id == func.coalesce(tasks.c.first_id, tasks.c.id))
    .where(_later.generation > func.coalesce(tasks.c.generation, 0))
    .order_by(_later.generation)
    .limit(1)
    .correlate(tasks)
    .scalar_subquery()
)


def place_in_line(task: TaskRow, created: pb.TaskCreated) -> None:
    """A successor's log that is imported under an unrelated id is in no line."""
    stem, count = split_id(task.id)
    if created.first_id and count and stem == split_id(created.first_id)[0]:
        task.first_id, task.generation = created.first_id, count


def _first_of(order: Statement, db: AnyConnection, namespace: str, task_id: str, task: TaskRow | None) -> str:
    """With no row for the id, it may have been that of a line's first task or of a successor."""
    if task is None:
        places = list(dict.fromkeys([(task_id, 0), split_id(task_id)]))
    else:
        places = [(task.line_id, task.generation or 0)]
    for place in places:
        if row := order.first(db, namespace, *place, 1):
            return str(row[0])
    return ""


def next_id(db: AnyConnection, namespace: str, task_id: str, task: TaskRow | None) -> str:
    """Of the oldest successor that the store has, or empty. `task` is the id's own row, if it has one."""
    return "" if task and not task.ended else _first_of(_NEXT, db, namespace, task_id, task)


def find(db: AnyConnection, namespace: str, task_id: str) -> TaskRow | None:
    return next(starmap(TaskRow, select_tasks(db, namespace, [task_id])), None)


def find_newest(db: AnyConnection, namespace: str, task_id: str) -> TaskRow | None:
    """The newest task of the id's line, which for most ids is their own task."""
    task = find(db, namespace, task_id)
    if task and not task.ended:
        return task
    later = _first_of(_NEWEST, db, namespace, task_id, task)
    return find(db, namespace, later) if later else task


def read_newest(db: AnyConnection, namespace: str, task_id: str) -> TaskRow:
    if (task := find_newest(db, namespace, task_id)) is None:
        raise no_such_task(task_id)
    return task


def lock_newest(batch: Batch, namespace: str, task_id: str) -> TaskRow | None:
    """As `find_newest`, for a write. Another store may move the line on until its newest row is locked."""
    task = batch.tasks.find(namespace, task_id)
    while task is None or task.ended:
        later = _first_of(_NEWEST, batch.db, namespace, task_id, task)
        if not later or (locked := batch.tasks.find(namespace, later)) is None:
            break
        task = locked
    return task


def line_of(db: AnyConnection, task: TaskRow) -> Iterator[TaskRow]:
    """Every task of its line that the store still has, oldest first."""
    if first := find(db, task.namespace, task.first_id) if task.first_id else task:
        yield first
    after = 0
    while rows := _OLDEST_FIRST.rows(db, task.namespace, task.line_id, after, MOST_IDS):
        yield from starmap(TaskRow, rows)
        after = TaskRow(*rows[-1]).generation or 0
