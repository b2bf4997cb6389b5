"""Checking many tasks while the store serves: a few at a time, in short transactions."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile

from sqlalchemy import ColumnElement, Connection, Table, select

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.kernel.task.check import Violation
from noeta_server.store.db import tables
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.database import Database
from noeta_server.store.db.scratch import scratch_database
from noeta_server.store.db.statements import Statement, arg, unindexed
from noeta_server.store.db.visibility import ORIGIN_VISIBLE, VISIBLE
from noeta_server.store.tasks.records import origins
from noeta_server.store.tasks.records.origins import Origin
from noeta_server.store.tasks.records.stepping import WINDOW_TASKS, Window
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import no_such_task
from noeta_server.store.txn.writer import Writer
from noeta_server.store.verify import projections
from noeta_server.store.verify.replay import Replay

_TASKS_AT_ONCE = 512
_PROGRESS_S = 0.5

# A task's key and id, and its origin unless that is lost.
_Listed = tuple[int, str, Origin | None]


def _listings(table: Table, visible: ColumnElement[bool], *columns: str) -> tuple[Statement, Statement]:
    """Make two queries for the next tasks after a key: one for all tasks, and one for a given id."""
    c = table.c
    query = (
        select(*c[columns])
        .where(unindexed(c.namespace) == arg(0), c.key > arg(1), visible)
        .order_by(c.key)
        .limit(_TASKS_AT_ONCE)
    )
    return Statement(query), Statement(query.where(c.id == arg(2)))


_ROWS = _listings(tables.tasks, VISIBLE, "key", "id")
_ORIGINS = _listings(tables.origins, ORIGIN_VISIBLE, *Origin._fields)


async def verify(
    database: Database, writer: Writer, namespace: str, request: pb.VerifyRequest
) -> AsyncIterator[pb.VerifyResponse]:
    progress, sent_at, after = pb.VerifyResponse(), time.monotonic(), request.resume_after
    with scratch_database() as scratch:
        checks = _Checks(database, writer if request.repair else None, scratch)
        while listed := await database.read(_next_tasks, namespace, request.task_id, after):
            async for (after, task_id, _), check in checks.run(listed):
                if check is None:
                    detail = "the task has a row, but nothing to rebuild it from; restore a backup"
                    progress.problems.add(task_id=task_id, rule="origin_missing", detail=detail)
                elif check.is_clean or await database.read(_exists, check.origin):
                    check.report(progress)
                progress.tasks += 1
                progress.resume_after = after
                if progress.problems or time.monotonic() - sent_at > _PROGRESS_S:
                    yield progress
                    progress, sent_at = pb.VerifyResponse(resume_after=after), time.monotonic()
            if len(listed) < _TASKS_AT_ONCE:
                break
    if request.task_id and not after:
        raise no_such_task(request.task_id)
    yield progress


def _next_tasks(db: Connection, namespace: str, task_id: str, after: int) -> list[_Listed]:
    """List the next tasks to check, oldest first, so that a parent is rebuilt before its children."""
    which, args = (1, (namespace, after, task_id)) if task_id else (0, (namespace, after))
    found: dict[int, _Listed] = {row[0]: (row[0], row[1], None) for row in _ROWS[which].rows(db, *args)}
    for origin in map(Origin._make, _ORIGINS[which].rows(db, *args)):
        found[origin.key] = origin.key, origin.id, origin
    return [found[key] for key in sorted(found)[:_TASKS_AT_ONCE]]


def _exists(db: AnyConnection, origin: Origin) -> bool:
    """Return whether the task still exists.

    One that is deleted during its check would otherwise look damaged.
    """
    found = origins.find(db, origin.namespace, origin.id)
    return found is not None and found.key == origin.key


class _Checks:
    """Runs the checks.

    Short logs share one read. A long log or a repair is finished before the next check begins.
    """

    def __init__(self, database: Database, writer: Writer | None, scratch: Connection) -> None:
        self._database, self._writer, self._scratch = database, writer, scratch
        self._reach = WINDOW_TASKS

    async def run(self, listed: Sequence[_Listed]) -> AsyncIterator[tuple[_Listed, "_Check | None"]]:
        done = 0
        while done < len(listed):
            start, some = done, listed[done : done + self._reach]
            run = [origin for _, _, origin in takewhile(lambda each: each[2], some) if origin]
            checks: Sequence[_Check | None] = await self._database.read(self._begin, run) if run else [None]
            for each, check in zip(some, checks, strict=False):
                if check is not None:
                    await check.finish(self._database, self._writer)
                done += 1
                yield each, check
                if check is not None and check.sent_for_repair:
                    # A repair uses the scratch database, and may change what is right for later tasks.
                    break
            # The read-ahead follows how much of the last one was used, so little is wasted when most logs are
            # long.
            self._reach = min(2 * (done - start), WINDOW_TASKS)

    def _begin(self, db: Connection, run: Sequence[Origin]) -> list["_Check"]:
        window = Window(db, [origin.key for origin in run])
        checks: list[_Check] = []
        for origin in run[: len(window.keys)]:
            if checks:
                checks[-1].resumable = False
            checks.append(check := _Check(self._scratch, origin))
            if not check.step(window):
                break
        projections.find_unposted(db, run[0].namespace, [check.rows for check in checks if check.rows])
        return checks


class _Check:
    def __init__(self, scratch: Connection, origin: Origin) -> None:
        self.origin, self._scratch = origin, scratch
        self._replay = Replay(scratch, origin)
        self.rows: projections.Comparison | None = None
        self._differences: list[Violation] = []
        self._done = self.sent_for_repair = self._repaired = False
        # Whether the scratch database still holds this replay, and no repair has tried it.
        self.resumable = True

    @property
    def is_clean(self) -> bool:
        return not (self._differences or self._replay.violations)

    def step(self, window: Window) -> bool:
        """Replay a little more. At the log's end, compare the rows within the same snapshot."""
        self._done = self._replay.step(window)
        if self._done and self._replay.derivable:
            self.rows = projections.Comparison(window, self._replay)
        return self._done

    async def finish(self, database: Database, writer: Writer | None) -> None:
        while not self._done:
            await database.read(self._step_alone)
        self._differences = self.rows.differences() if self.rows else []
        if self._differences and writer is not None:
            self.sent_for_repair = True
            with suppress(UnreadableLog):
                self._differences = await writer.submit(self._repair)
                self._repaired = True

    def _step_alone(self, db: Connection) -> None:
        self.step(Window(db, [self.origin.key]))
        if self.rows:
            projections.find_unposted(db, self.origin.namespace, [self.rows])

    def _repair(self, batch: Batch) -> list[Violation]:
        origin = self.origin
        batch.tasks.load(origin.namespace, [origin.id])
        if not _exists(batch.db, origin):
            return []
        if not self.resumable:
            self._replay = Replay(self._scratch, origin)
        # This transaction may read events that are then rolled back, so a retry must start a new replay.
        self.resumable = False
        return projections.rebuild(batch, self._replay)

    def report(self, progress: pb.VerifyResponse) -> None:
        replay = self._replay
        progress.events += replay.events
        add = partial(progress.problems.add, task_id=replay.origin.id)
        for violation in replay.violations:
            add(**violation._asdict())
        for difference in self._differences:
            add(**difference._asdict(), repairable=True, repaired=self._repaired)
