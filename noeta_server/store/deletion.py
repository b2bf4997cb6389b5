"""Deleting whole trees. What a fork still needs of a log stays, hidden, until the last such fork goes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from sqlalchemy import Connection, Delete, bindparam, delete, exists, func, insert, select, update

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest, TaskLive, UnreadableLog
from noeta_server.store import blobs, forks, pages, retired, tables
from noeta_server.store.batch import Batch
from noeta_server.store.rows import TaskRow
from noeta_server.store.statements import MOST_IDS, Lookup, arg, unindexed
from noeta_server.store.tables import blob_uses, events, hidden_logs, origins, tasks

_T = TypeVar("_T")

_KEYS = bindparam("keys", expanding=True, type_=tasks.c.key.type)
_OF_A_TASK = [
    delete(column.table).where(column.in_(_KEYS))
    for column in (
        tables.inbox.c.task_key,
        tables.requests.c.task_key,
        tables.refusals.c.task_key,
        tables.snapshots.c.task_key,
        origins.c.key,
        tasks.c.key,
    )
]
_OF_A_LOG = [
    delete(column.table).where(column.in_(_KEYS))
    for column in (events.c.task_key, blob_uses.c.task_key, tables.forks.c.task_key, hidden_logs.c.key)
]
_ROOTS_AT_ONCE = 50

_HIDDEN = Lookup(lambda keys: select(hidden_logs).where(hidden_logs.c.key.in_(keys)))
_LINK = tables.forks.c
_NEEDED = Lookup(
    lambda keys: (
        select(_LINK.source_key, func.max(_LINK.through))
        .where(_LINK.source_key.in_(keys))
        .group_by(_LINK.source_key)
    )
)
_NAMES = select(tasks.c.key, tasks.c.id).where(unindexed(tasks.c.namespace) == arg(0))
_MEMBERS = Lookup(
    lambda ids: _NAMES.where(tasks.c.id.in_(ids)).union_all(_NAMES.where(tasks.c.root_id.in_(ids))), 1
)


def members_of(db: Connection, namespace: str, root_ids: Sequence[str]) -> dict[int, str]:
    """The id of each task in these trees, by key."""
    return dict(_MEMBERS.rows(db, root_ids, namespace))


def delete_tree(batch: Batch, namespace: str, root_id: str) -> int:
    """Returns how many tasks went."""
    root = batch.find(namespace, root_id)
    if root is None:
        return 0
    if root.root_id:
        raise InvalidRequest(f"Task {root_id} is part of a tree; delete its root, {root.root_id}")
    tree = _locked_tree(batch, root)
    if live := next((task for task in tree if not task.ended), None):
        raise TaskLive(f"Task {live.id} has not ended; wait for it, or run `noeta cancel {live.id}` first")
    _remove(batch, tree)
    return len(tree)


def expired_roots(db: Connection, before: float, after_key: int) -> list[tuple[int, str, str]]:
    """The key, namespace and id of the next roots that ended before a time."""
    query = select(tasks.c.key, tasks.c.namespace, tasks.c.id).where(
        tasks.c.key > after_key,
        tasks.c.root_id.is_(None),
        tasks.c.status >= pb.TASK_STATUS_DONE,
        tasks.c.updated_at < before,
    )
    return [tuple(row) for row in db.execute(query.order_by(tasks.c.key).limit(_ROOTS_AT_ONCE))]


def expire_trees(batch: Batch, roots: Iterable[tuple[int, str, str]], before: float) -> None:
    """Delete each tree of which every task ended before a time."""
    for key, namespace, root_id in roots:
        root = batch.find(namespace, root_id)
        if root is not None and root.key == key:
            with suppress(TaskLive):
                tree = _locked_tree(batch, root)
                if all(task.ended and task.updated_at < before for task in tree):
                    _remove(batch, tree)


def _locked_tree(batch: Batch, root: TaskRow) -> list[TaskRow]:
    batch.flush()
    members = members_of(batch.db, root.namespace, [root.id]).values()
    batch.load(root.namespace, members)
    tree = [batch.task(root.namespace, task_id) for task_id in members]
    if len(members_of(batch.db, root.namespace, [root.id])) != len(tree):
        raise TaskLive(f"The tree of task {root.id} is still growing; wait for it to end")
    rowless = origins.c.namespace == root.namespace, ~exists().where(tasks.c.key == origins.c.key)
    for ids in _some_at_a_time(task.id for task in tree if task.children):
        if lost := batch.db.scalar(select(origins.c.id).where(origins.c.parent_id.in_(ids), *rowless)):
            raise TaskLive(f"Task {lost} has lost its row, and may be live; run `noeta verify --repair`")
    return tree


def _remove(batch: Batch, tree: Sequence[TaskRow]) -> None:
    db, namespace = batch.db, tree[0].namespace
    retired.note(batch, tree)
    batch.forget(tree)
    keys = [task.key for task in tree]
    _delete(db, _OF_A_TASK, keys)
    for task in tree:
        forks.hide(batch, task)
    freed = _shed(batch.reading(hidden_logs), keys)
    # A blob that was uploaded again since then is about to be used.
    uploaded_by = max(task.updated_at for task in tree)
    for ids in _some_at_a_time(freed):
        blobs.drop_unused(batch, namespace, ids, uploaded_by)


def _shed(db: Connection, keys: Sequence[int]) -> set[str]:
    """Cut these hidden logs, and those behind them, to what forks need. Returns the blobs let go."""
    freed: set[str] = set()
    kept: dict[int, tuple[TaskRow, int]] = {}
    while keys:
        needed, unneeded = dict(_NEEDED.rows(db, keys)), []
        for row in _HIDDEN.rows(db, keys):
            if (key := row[0]) in needed:
                kept[key] = forks.stand_in(*row), needed[key]
            else:
                kept.pop(key, None)
                unneeded.append(key)
        # Their sources are looked at next, or again.
        keys = sorted({source for source, _ in forks.sources_of(db, unneeded).values()})
        freed |= blobs.used_by(db, unneeded)
        _delete(db, _OF_A_LOG, unneeded)
    for log, through in kept.values():
        # A damaged log stays whole, since it is too late to refuse.
        with suppress(UnreadableLog):
            _cut(db, log, through)
    return freed


def _delete(db: Connection, statements: Sequence[Delete], keys: Iterable[int]) -> None:
    for some in _some_at_a_time(keys):
        for statement in statements:
            db.execute(statement, {"keys": some})


def _cut(db: Connection, log: TaskRow, through: int) -> None:
    if through >= log.last_seq:
        return
    rest = events.c.task_key == log.key, events.c.last_seq >= through
    edge = db.execute(select(events).where(*rest).order_by(events.c.last_seq).limit(1)).one()._asdict()
    page = pages.decode(log, [(edge["format"], edge["payload"])])
    del page.events[len(page.events) - (edge["last_seq"] - through) :]
    db.execute(delete(events).where(*rest))
    db.execute(insert(events), edge | {"last_seq": through, "payload": page.SerializeToString()})
    db.execute(update(hidden_logs).values(last_seq=through).where(hidden_logs.c.key == log.key))


def _some_at_a_time(items: Iterable[_T]) -> Iterator[list[_T]]:
    rest = iter(items)
    while some := list(islice(rest, MOST_IDS)):
        yield some
