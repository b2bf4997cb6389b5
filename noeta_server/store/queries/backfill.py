"""Counting the logs of the tasks that a release without tallies stored, newest first."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from noeta_client.errors import UnreadableLog
from noeta_server.store.db.database import Database
from noeta_server.store.db.tables import tally_queue
from noeta_server.store.tasks.records import pages
from noeta_server.store.tasks.records.stepping import WINDOW_TASKS, windows
from noeta_server.store.tasks.tallies import keeping
from noeta_server.store.tasks.tallies.counting import LogCount
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import Parts
from noeta_server.store.txn.rows import TaskRow

_KEY = tally_queue.c.task_key


class _Counted(NamedTuple):
    task: TaskRow
    log: LogCount


async def catch_up(database: Database, parts: Parts) -> None:
    """Storing a count replaces any earlier one, so several stores may do this at once."""
    while True:
        keys, counted = await database.read(_count_next)
        if not keys:
            return
        await parts.submit(partial(_store, keys=keys, counted=counted))


def _count_next(db: Connection) -> tuple[Sequence[int], list[_Counted]]:
    keys = sorted(db.scalars(select(_KEY).order_by(_KEY.desc()).limit(WINDOW_TASKS)))
    counted = []
    for window in windows(db, keys):
        for task in filter(None, map(window.task, window.keys)):
            # A damaged log is left uncounted, so that it cannot hold up the others.
            with suppress(UnreadableLog):
                log = LogCount()
                log.read(window.events(task))
                counted.append(_Counted(task, log))
    return keys, counted


def _store(batch: Batch, keys: Sequence[int], counted: Sequence[_Counted]) -> None:
    for namespace in sorted({task.namespace for task, _ in counted}):
        batch.tasks.load(namespace, [task.id for task, _ in counted if task.namespace == namespace])
    current = []
    for before, log in counted:
        # Since its log was read, the task may have been deleted or have gone on.
        task = batch.tasks.find(before.namespace, before.id)
        if task is not None and task.key == before.key:
            with suppress(UnreadableLog):
                current.append(_Counted(task, _read_on(batch, task, log)))
    keeping.clear(batch, [task for task, _ in current])
    for task, log in current:
        keeping.add(batch, task, log)
    batch.db.execute(delete(tally_queue).where(_KEY.in_(keys)))


def _read_on(batch: Batch, task: TaskRow, log: LogCount) -> LogCount:
    if log.seq < task.last_seq:
        # A write may be run again, so it must not change what it was given.
        log = deepcopy(log)
    while log.seq < task.last_seq:
        log.read(pages.read_events(batch.db, task, log.seq).events)
    return log
