"""Deleting whole trees. One transaction hides a tree, and later ones remove its rows.

A read is enough to check that a tree may be deleted, because a tree whose tasks have all ended cannot change.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, case, exists, func, select

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest, NoetaError, TaskLive, TaskNotFound
from noeta_server.store.archive import jobs, purging
from noeta_server.store.archive.jobs import Job, Jobs
from noeta_server.store.db import tables
from noeta_server.store.db.statements import Lookup, Statement, arg, unindexed
from noeta_server.store.db.tables import job_trees, origins, tasks
from noeta_server.store.db.visibility import DELETING, VISIBLE
from noeta_server.store.tasks.records import successors
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS, in_parts
from noeta_server.store.txn.rows import TaskRow

_ROOTS_AT_ONCE = 50

_BELOW = unindexed(tasks.c.namespace) == arg(0), tasks.c.root_id == arg(1)
_LIVE_ID = case((tasks.c.status < pb.TASK_STATUS_DONE, tasks.c.id))
_DESCENDANTS = Statement(
    select(func.count(), func.max(tasks.c.updated_at), func.min(_LIVE_ID)).where(*_BELOW)
)
_other = tasks.alias("other").c
_IN_ITS_TREE = (
    select(func.count())
    .where(unindexed(_other.namespace) == tasks.c.namespace, _other.root_id == tasks.c.id)
    .correlate(tasks)
    .scalar_subquery()
)
_ROWLESS = select(origins.c.id).where(
    origins.c.namespace == arg(0), ~exists().where(tasks.c.key == origins.c.key).correlate(origins)
)
_LOST = Statement(
    _ROWLESS.where(origins.c.parent_id == arg(1)).union_all(
        _ROWLESS.where(origins.c.parent_id.in_(select(tasks.c.id).where(*_BELOW, tasks.c.children > 0)))
    )
)
_LONE = Lookup(
    lambda ids: (
        select(tasks.c.id, tasks.c.key, tasks.c.updated_at)
        .where(unindexed(tasks.c.namespace) == arg(0), tasks.c.id.in_(ids), VISIBLE)
        .where(tasks.c.status >= pb.TASK_STATUS_DONE, tasks.c.root_id.is_(None), tasks.c.children == 0)
        .where(tasks.c.first_id.is_(None), successors.NEXT_ID.is_(None), _IN_ITS_TREE == 0)
    ),
    fixed=1,
)


class _Tree(NamedTuple):
    root_id: str
    root_key: int
    size: int
    ended_at: float


async def delete_tree(work: Jobs, namespace: str, root_id: str) -> int:
    """Delete the tree of each task in a root's line. Returns how many tasks went, once nothing is left."""
    with suppress(TaskNotFound):
        trees, count = await work.read(_ended_line, namespace, root_id), 0
        # The newest goes last, so that until then the line's ids and dedupe key still find the run.
        for some in in_parts(trees, lambda _: 0, PART_TASKS):
            if await _delete(work, namespace, some):
                count += sum(tree.size for tree in some)
        if count:
            return count
    # An earlier call may still be deleting the tree. Wait for it, so that the ids are free on return.
    for job in await work.read(_deleting, namespace, root_id):
        await work.finish(job)
    return 0


async def delete_trees(work: Jobs, namespace: str, root_ids: Sequence[str]) -> dict[str, NoetaError]:
    """Do as `delete_tree` for many roots together. Returns the error of each that must stay."""
    lone = await work.read(_lone_tasks, namespace, root_ids)
    trees: list[_Tree] = []
    refused: dict[str, NoetaError] = {}
    for root_id in root_ids:
        try:
            trees += [lone[root_id]] if root_id in lone else await work.read(_ended_line, namespace, root_id)
        except (TaskLive, TaskNotFound) as error:
            refused[root_id] = error
    for some in in_parts(trees, lambda _: 0, PART_TASKS):
        await _delete(work, namespace, some)
    return refused


async def expire_trees(work: Jobs, before: float) -> None:
    """Delete each tree whose tasks all ended before the given time."""
    after = 0
    while roots := await work.read(_expired_roots, before, after):
        for namespace, trees in (await work.read(_expired_trees, roots, before)).items():
            await _delete(work, namespace, trees)
        after = roots[-1].key


def _lone_tasks(db: Connection, namespace: str, ids: Sequence[str]) -> dict[str, _Tree]:
    """Find, with one query, the ended tasks that are both a whole tree and a whole line, as most are."""
    return {id: _Tree(id, key, 1, ended_at) for id, key, ended_at in _LONE.rows(db, ids, namespace)}


def _ended_line(db: Connection, namespace: str, task_id: str) -> list[_Tree]:
    newest = successors.read_newest(db, namespace, task_id)
    last = _ended_tree(db, newest)
    return [
        *(_ended_tree(db, each) for each in successors.line_of(db, newest) if each.key != newest.key),
        last,
    ]


def _ended_tree(db: Connection, root: TaskRow) -> _Tree:
    if root.root_id:
        raise InvalidRequest(f"Task {root.id} is part of a tree; delete its root, {root.root_id}")
    count, ended_at, live = _DESCENDANTS.first(db, root.namespace, root.id)
    if live := live if root.ended else root.id:
        raise TaskLive(f"Task {live} has not ended; wait for it, or run `noeta cancel {live}` first")
    if root.children and (lost := _LOST.first(db, root.namespace, root.id)):
        raise TaskLive(f"Task {lost[0]} has lost its row, and may be live; run `noeta verify --repair`")
    return _Tree(root.id, root.key, 1 + count, max(root.updated_at, ended_at or 0.0))


def _deleting(db: Connection, namespace: str, root_id: str) -> list[Job]:
    job = tables.jobs.c
    query = select(job.id).where(job.namespace == namespace, job.state == DELETING)
    query = query.where(job_trees.c.job_id == job.id, job_trees.c.root_id == root_id)
    return [Job(job_id, namespace) for job_id in db.scalars(query)]


def _expired_roots(db: Connection, before: float, after_key: int) -> list[TaskRow]:
    query = select(tasks).where(
        tasks.c.key > after_key,
        tasks.c.root_id.is_(None),
        tasks.c.status >= pb.TASK_STATUS_DONE,
        tasks.c.updated_at < before,
        VISIBLE,
    )
    return [TaskRow(*row) for row in db.execute(query.order_by(tasks.c.key).limit(_ROOTS_AT_ONCE))]


def _expired_trees(db: Connection, roots: Sequence[TaskRow], before: float) -> dict[str, list[_Tree]]:
    by_namespace: dict[str, list[_Tree]] = {}
    expired: set[int] = set()
    for root in roots:
        with suppress(TaskLive):
            if (tree := _ended_tree(db, root)).ended_at < before and not _holds_outcome(db, root, expired):
                by_namespace.setdefault(root.namespace, []).append(tree)
                expired.add(root.key)
    return by_namespace


def _holds_outcome(db: Connection, root: TaskRow, expired: set[int]) -> bool:
    """The last task of a line has the run's outcome, so it stays for as long as an earlier one does."""
    if not root.first_id or successors.next_id(db, root.namespace, root.id, root):
        return False
    return any(each.key != root.key and each.key not in expired for each in successors.line_of(db, root))


async def _delete(work: Jobs, namespace: str, trees: Sequence[_Tree]) -> bool:
    """Delete these trees. Returns whether any of them still existed."""
    with work.new(namespace) as job:
        found = await work.submit(partial(_hide, job=job, trees=trees))
        if found:
            await work.finish(job)
    return found


def _hide(batch: Batch, job: Job, trees: Sequence[_Tree]) -> bool:
    batch.tasks.load(job.namespace, [tree.root_id for tree in trees])
    # Since it was checked, a tree may have been deleted, and its id used again.
    still_there = [
        tree
        for tree in trees
        if (root := batch.tasks.find(job.namespace, tree.root_id)) and root.key == tree.root_key
    ]
    if still_there:
        jobs.begin(batch, job, DELETING)
        purging.LIST_TREE.run(batch.db, [(job.id, tree.root_id, tree.ended_at) for tree in still_there])
    return bool(still_there)
