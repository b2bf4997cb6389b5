"""Checking many tasks while the store serves: one at a time, in short transactions."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection, select

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.kernel.check import Violation
from noeta_server.store import origins, projections, tables
from noeta_server.store.batch import Batch
from noeta_server.store.database import Database
from noeta_server.store.origins import Origin
from noeta_server.store.replay import Replay, scratch_database
from noeta_server.store.rows import no_such_task
from noeta_server.store.writer import Writer

_TASKS_AT_ONCE = 200
_PROGRESS_S = 0.5


async def verify(
    database: Database, writer: Writer, namespace: str, request: pb.VerifyRequest
) -> AsyncIterator[pb.VerifyResponse]:
    progress, sent_at, after = pb.VerifyResponse(), time.monotonic(), request.resume_after
    with scratch_database() as scratch:
        while listed := await database.read(_next_tasks, namespace, request.task_id, after):
            for after, task_id, origin in listed:
                if origin is None:
                    detail = "the task has a row, but nothing to rebuild it from; restore a backup"
                    progress.problems.add(task_id=task_id, rule="origin_missing", detail=detail)
                else:
                    check = _Check(scratch, origin)
                    await check.run(database, writer if request.repair else None)
                    if check.is_clean or await database.read(_exists, origin):
                        check.report(progress)
                progress.tasks += 1
                progress.resume_after = after
                if progress.problems or time.monotonic() - sent_at > _PROGRESS_S:
                    yield progress
                    progress, sent_at = pb.VerifyResponse(resume_after=after), time.monotonic()
    if request.task_id and not after:
        raise no_such_task(request.task_id)
    yield progress


def _next_tasks(
    db: Connection, namespace: str, task_id: str, after: int
) -> list[tuple[int, str, Origin | None]]:
    """The key and id of each, oldest first, so that a parent is rebuilt before its children."""
    found: dict[int, tuple[int, str, Origin | None]] = {}
    for table in (tables.tasks, tables.origins):
        is_origins = table is tables.origins
        query = select(table) if is_origins else select(table.c.key, table.c.id)
        query = query.where(table.c.namespace == namespace, table.c.key > after)
        if task_id:
            query = query.where(table.c.id == task_id)
        for row in db.execute(query.order_by(table.c.key).limit(_TASKS_AT_ONCE)).all():
            found[row.key] = row.key, row.id, Origin(*row) if is_origins else None
    return [found[key] for key in sorted(found)[:_TASKS_AT_ONCE]]


def _exists(db: Connection, origin: Origin) -> bool:
    """A task that is deleted during its check only looks damaged."""
    found = origins.find(db, origin.namespace, origin.id)
    return found is not None and found.key == origin.key


class _Check:
    def __init__(self, scratch: Connection, origin: Origin) -> None:
        self._scratch = scratch
        self._replay = Replay(scratch, origin)
        self._differences: list[Violation] = []
        self._tried = self._repaired = False

    @property
    def is_clean(self) -> bool:
        return not (self._differences or self._replay.violations)

    async def run(self, database: Database, writer: Writer | None) -> None:
        while not await database.read(self._step):
            pass
        if self._differences and writer is not None:
            with suppress(UnreadableLog):
                self._differences = await writer.submit(self._repair)
                self._repaired = True

    def _step(self, db: Connection) -> bool:
        """The rows are compared in the snapshot that shows the log's end."""
        done = self._replay.step(db)
        if done and self._replay.derivable:
            self._differences = projections.Comparison(db, self._replay).differences()
        return done

    def _repair(self, batch: Batch) -> list[Violation]:
        origin = self._replay.origin
        batch.load(origin.namespace, [origin.id])
        if not _exists(batch.db, origin):
            return []
        if self._tried:
            # The first try may have read events that were then rolled back.
            self._replay = Replay(self._scratch, self._replay.origin)
        self._tried = True
        return projections.rebuild(batch, self._replay)

    def report(self, progress: pb.VerifyResponse) -> None:
        replay = self._replay
        progress.events += replay.events
        add = partial(progress.problems.add, task_id=replay.origin.id)
        for violation in replay.violations:
            add(**violation._asdict())
        for difference in self._differences:
            add(**difference._asdict(), repairable=True, repaired=self._repaired)
