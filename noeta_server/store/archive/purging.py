"""Removing the rows of trees that are already hidden, a part at a time.

Task rows are deleted first, which leaves their logs hidden. The events that a fork still uses stay until the
last such fork is deleted. Each function here returns whether it has finished, and can be called again in a
later transaction.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, delete, func, insert, null, select, update

from noeta_client.errors import UnreadableLog
from noeta_server.store.db import tables
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import insert_into, insert_new, unindexed
from noeta_server.store.db.tables import blob_uses, events, hidden_logs, job_logs, job_trees, origins, tasks
from noeta_server.store.tasks.records import blobs, forks, pages, retired
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_ROWS, PART_TASKS, Room
from noeta_server.store.txn.rows import TaskRow

# Cutting one log takes several statements, which cost about as much as deleting this many rows.
_CUT_ROWS = 128

LIST_TREE, LIST_LOG = insert_into(job_trees), insert_new(job_logs)
_LINK = tables.forks.c
_NEEDED = select(func.max(_LINK.through)).where(_LINK.source_key == hidden_logs.c.key).scalar_subquery()
_STORED = select(func.max(events.c.last_seq)).where(events.c.task_key == hidden_logs.c.key).scalar_subquery()


def purge(batch: Batch, job_id: str, namespace: str) -> bool:
    room = Room()
    return (
        _drop_tasks(batch, job_id, namespace)
        and _drop_logs(batch, job_id, namespace, room)
        and blobs.drop_discarded(batch, room)
    )


def _drop_tasks(batch: Batch, job_id: str, namespace: str) -> bool:
    db, own = batch.db, job_trees.c.job_id == job_id
    listed = select(*job_trees.c["root_id", "ended_at"]).where(own).order_by(job_trees.c.root_id)
    ended_at: dict[str, float] = dict(db.execute(listed.limit(PART_TASKS)).all())
    if not ended_at:
        return True
    here = select(tasks).where(unindexed(tasks.c.namespace) == namespace)
    below = here.where(tasks.c.root_id.in_(ended_at)).order_by(tasks.c.root_id, tasks.c.key)
    rows = [*db.execute(below.limit(PART_TASKS))]
    # A root is deleted last. While its id is taken, no new task can ask for its descendants' ids.
    if last := len(rows) < PART_TASKS:
        rows += db.execute(here.where(tasks.c.id.in_(ended_at)))
    doomed = [TaskRow(*row) for row in rows]
    # Locking these rows waits out any other store that is forking one of them.
    batch.tasks.load(namespace, [task.id for task in doomed])
    batch.tasks.forget(doomed)
    retired.note(batch, namespace, doomed)
    columns = (
        tables.deliveries.c.task_key,
        tables.refusals.c.task_key,
        tables.snapshots.c.task_key,
        tables.index_queue.c.task_key,
        tables.tally_queue.c.task_key,
        origins.c.key,
        tasks.c.key,
    )
    _delete(db, columns, [task.key for task in doomed])
    _drop_empty_blocks(db, namespace, {task.key // tables.BLOCK_KEYS for task in doomed})
    for task in doomed:
        forks.hide(batch, task)
        batch.db.defer(LIST_LOG, (job_id, task.key, ended_at[task.tree_id]))
    if last:
        db.execute(delete(job_trees).where(own, job_trees.c.root_id.in_(ended_at)))
    return last and len(ended_at) < PART_TASKS


def _drop_empty_blocks(db: AnyConnection, namespace: str, numbers: set[int]) -> None:
    block, size = tables.key_blocks.c, tables.BLOCK_KEYS
    named = block.namespace == namespace, block.block.in_(numbers)
    # The lock comes first, so that the check below sees any task that another store has just indexed.
    db.execute(select(block.block).where(*named).order_by(block.block).with_for_update())
    inside = tasks.c.key >= block.block * size, tasks.c.key < (block.block + 1) * size
    one_left = select(tasks.c.key).where(*inside, unindexed(tasks.c.namespace) == namespace).limit(1)
    db.execute(
        delete(tables.key_blocks).where(
            *named, one_left.correlate(tables.key_blocks).scalar_subquery().is_(None)
        )
    )


def _drop_logs(batch: Batch, job_id: str, namespace: str, room: Room) -> bool:
    db, own = batch.db, job_logs.c.job_id == job_id
    # The newest logs go first, so that a fork is usually gone before its source is looked at.
    listed = select(*job_logs.c["key", "ended_at"]).where(own).order_by(job_logs.c.key.desc())
    ended_at: dict[int, float] = dict(db.execute(listed.limit(PART_TASKS)).all())
    if not ended_at:
        return True
    # A source whose task still exists has no row in `hidden_logs`, so it is left alone.
    logs = db.execute(select(hidden_logs, _NEEDED, _STORED).where(hidden_logs.c.key.in_(ended_at))).all()
    keys = [log.key for log in logs]
    unneeded = [key for key, *_, needed, _ in logs if needed is None]
    if not (
        _drop_rows(db, room, tables.inbox.c.seq, keys)
        and _drop_rows(db, room, tables.requests.c.request_id, keys)
        and _drop_rows(db, room, tables.turns.c.seq, keys)
        and _drop_terms(db, keys)
        and _drop_tallies(db, keys)
        and _drop_rows(db, room, events.c.last_seq, unneeded)
        and _untie_blobs(batch, namespace, {key: ended_at[key] for key in unneeded})
    ):
        return False
    uncut = {
        row[0]
        for *row, needed, stored in logs
        if needed is not None and (stored or 0) > needed and not _cut(db, room, forks.stand_in(*row), needed)
    }
    sources = forks.sources_of(db, unneeded)
    _delete(db, (_LINK.task_key, hidden_logs.c.key), unneeded)
    db.execute(delete(job_logs).where(own, job_logs.c.key.in_(ended_at.keys() - uncut)))
    for key, (source, _) in sources.items():
        batch.db.defer(LIST_LOG, (job_id, source, ended_at[key]))
    return not (uncut or sources) and len(ended_at) < PART_TASKS


def _delete(db: AnyConnection, columns: Sequence[Column[Any]], keys: Sequence[int]) -> None:
    for column in columns:
        db.execute(delete(column.table).where(column.in_(keys)))


def _drop_rows(
    db: AnyConnection, room: Room, order: Column[Any], keys: Sequence[int], *where: ColumnElement[bool]
) -> bool:
    """Delete as many of these tasks' rows as there is room for, from the table that has the column `order`.

    That table must have an index on `task_key` and `order`.
    """
    table = order.table
    key, size = table.c.task_key, func.length(table.c.payload) if "payload" in table.c else null()
    query = select(key, order, size).where(key.in_(keys), *where).order_by(key, order)
    rows = db.execute(query.limit(PART_ROWS)).all()
    taken = [row for row in rows if room.take(row[2] or 0)]
    if taken:
        last_key, last, _ = taken[-1]
        if whole := [each for each in keys if each < last_key]:
            db.execute(delete(table).where(key.in_(whole), *where))
        db.execute(delete(table).where(key == last_key, order <= last, *where))
    return len(taken) == len(rows) < PART_ROWS


def _drop_terms(db: AnyConnection, keys: Sequence[int]) -> bool:
    """Delete the terms of as many of these tasks as fill a part."""
    owner = tables.TERM_OWNER
    left = db.scalar(select(owner).where(owner.in_(keys)).order_by(owner).offset(PART_ROWS).limit(1))
    db.execute(delete(tables.terms).where(owner.in_([key for key in keys if left is None or key <= left])))
    return left is None


def _drop_tallies(db: AnyConnection, keys: Sequence[int]) -> bool:
    """Delete as many of these tasks' tallies as fill a part."""
    tallies = tables.tallies
    doomed = db.execute(select(tallies.c.key).where(tallies.c.task_key.in_(keys)).limit(PART_ROWS)).all()
    if doomed:
        _delete(db, [tallies.c.key], [key for (key,) in doomed])
    return len(doomed) < PART_ROWS


def _untie_blobs(batch: Batch, namespace: str, ended_at: dict[int, float]) -> bool:
    query = select(blob_uses).where(blob_uses.c.task_key.in_(ended_at)).order_by(*blob_uses.c)
    uses = batch.db.execute(query.limit(PART_TASKS)).all()
    # A blob that was uploaded again after its tree ended is about to be used, so it is kept.
    uploaded_by: dict[str, float] = {}
    for key, blob_id in uses:
        blobs.untie(batch, key, blob_id)
        uploaded_by[blob_id] = max(uploaded_by.get(blob_id, 0.0), ended_at[key])
    blobs.discard_unused(batch, namespace, uploaded_by)
    return len(uses) < PART_TASKS


def _cut(db: AnyConnection, room: Room, log: TaskRow, through: int) -> bool:
    """Shorten a log to what its forks need."""
    if room.full:
        return False
    if through < log.last_seq:
        own = events.c.task_key == log.key
        holder = select(events).where(own, events.c.last_seq >= through).order_by(events.c.last_seq).limit(1)
        edge = db.execute(holder).one()._asdict()
        room.take(len(edge["payload"]), _CUT_ROWS)
        try:
            page = pages.decode(log, [(edge["format"], edge["payload"])])
        except UnreadableLog:
            # A damaged log is kept whole, since it cannot be cut and the deletion can no longer be refused.
            return True
        del page.events[len(page.events) - (edge["last_seq"] - through) :]
        db.execute(delete(events).where(own, events.c.last_seq == edge["last_seq"]))
        db.execute(insert(events), edge | {"last_seq": through, "payload": page.SerializeToString()})
        db.execute(update(hidden_logs).values(last_seq=through).where(hidden_logs.c.key == log.key))
    return _drop_rows(db, room, events.c.last_seq, [log.key], events.c.last_seq > through)
