"""Moving a staged import into the store, in one transaction."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from sqlalchemy import URL, ColumnElement, Table, create_engine, insert, select

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_server.store import blobs, forks, logs, origins, retired, tables
from noeta_server.store.batch import Batch
from noeta_server.store.rows import TaskRow
from noeta_server.store.staged_log import StagedLog
from noeta_server.store.staging import Line, Staged, at_line, stage
from noeta_server.store.writer import Writer

# A row can be 3 MiB.
_ROWS_AT_ONCE = 16


async def run(
    writer: Writer, namespace: str, lines: Iterable[Line], bare_id: str, folder: Path
) -> pb.ImportResponse:
    """`folder` is for working files. The caller must not cancel this while it uses them."""
    engine = create_engine(URL.create("sqlite", database=str(folder / "staged.db")))
    try:
        with engine.connect() as db:
            staged = Staged(db, namespace)
            await asyncio.to_thread(tables.metadata.create_all, db)
            await asyncio.to_thread(stage, staged, lines, bare_id)
            return await writer.submit(partial(_import, staged=staged))
    finally:
        engine.dispose()


def _import(batch: Batch, staged: Staged) -> pb.ImportResponse:
    move = _Move(batch, staged)
    move.plan()
    # Nothing is refused from here on.
    return move.commit()


class _Move:
    def __init__(self, batch: Batch, staged: Staged) -> None:
        self._batch, self._staged, self._namespace = batch, staged, staged.namespace
        self._response = pb.ImportResponse()
        # The store's key for each staged one, and the staged logs that it lacks.
        self._keys: dict[int, int] = {}
        self._wanted: set[int] = set()
        self._bare_source: TaskRow | None = None
        self._bare_blobs: list[str] = []

    def plan(self) -> None:
        staged = self._staged
        self._batch.flush()
        retired.lock(self._batch, self._namespace)
        old_trees: set[str] = set()
        for row in staged.db.execute(select(tables.tasks).order_by(tables.tasks.c.key)):
            task = TaskRow(*row)
            with at_line(staged.starts[task.key - 1]):
                self._plan_task(task, old_trees)
        for key in range(len(staged.starts), 0, -1):
            if key in self._wanted and (source := forks.source_of(staged.db, key)):
                self._wanted |= {source[0]} - self._keys.keys()
        if staged.bare:
            self._response.task_id = staged.bare.task.id
            if self._wanted:
                with at_line(staged.starts[0]):
                    self._plan_bare(staged.bare)

    def _plan_task(self, task: TaskRow, old_trees: set[str]) -> None:
        known = self._batch.find(self._namespace, task.id)
        if known is not None and not task.root_id:
            old_trees.add(task.id)
        if known is None and task.tree_id not in old_trees:
            origins.check_unused(self._batch, self._namespace, task.id)
            self._wanted.add(task.key)
        elif known is not None and task.tree_id in old_trees and self._holds(known, task):
            self._keys[task.key] = known.key
            self._response.skipped += 1
        else:
            raise InvalidRequest(
                f"the store has a different or shorter task {known.id if known else task.tree_id}; "
                "delete that first"
            )

    def _holds(self, known: TaskRow, task: TaskRow) -> bool:
        """Whether the store's task is the file's, as it was then or further on."""
        if known.last_seq < task.last_seq or known.inbox_seq < task.inbox_seq:
            return False
        pairs = zip(logs.read_all(self._staged.db, task), logs.read_all(self._batch.db, known), strict=False)
        # The JSON form respaces the JSON inside an event.
        return all(ours == theirs or codec.encode(ours) == codec.encode(theirs) for theirs, ours in pairs)

    def _plan_bare(self, log: StagedLog) -> None:
        """A bare log brings neither its source nor its blobs, so the store must have them."""
        batch, created = self._batch, log.created
        if created.history_from:
            source = self._bare_source = batch.task(self._namespace, created.history_from)
            if source.last_seq < created.history_through:
                raise InvalidRequest(f"the log of task {source.id} stops before history_through")
            forks.check_distinct(batch, self._namespace, log.task.id, source.key)
        for blob_id, needed in log.named_blobs.items():
            if blobs.hold(batch, self._namespace, blob_id):
                self._bare_blobs.append(blob_id)
            elif needed:
                raise InvalidRequest(f"the log shows blob {blob_id}, which is not here; use `noeta export`")

    def commit(self) -> pb.ImportResponse:
        batch, bare = self._batch, self._staged.bare
        for key in sorted(self._wanted):
            self._keys[key] = batch.new_key()
            self._copy_log(key)
            self._copy_task(key)
        if bare and self._wanted:
            task = batch.task(self._namespace, bare.task.id)
            blobs.tie(batch, task, self._bare_blobs)
            if self._bare_source:
                forks.link(batch, task.key, self._bare_source.key, bare.created.history_through)
        self._copy_named(tables.agents)
        self._response.schedules = self._copy_named(tables.schedules)
        batch.flush()
        return self._response

    def _copy_log(self, key: int) -> None:
        db, new = self._staged.db, self._keys[key]
        for blob_id in blobs.used_by(db, key):
            if not blobs.hold(self._batch, self._namespace, blob_id):
                self._copy(tables.blobs, tables.blobs.c.id == blob_id)
                self._copy(tables.blob_chunks, tables.blob_chunks.c.blob_id == blob_id)
        for table in (tables.events, tables.blob_uses):
            self._copy(table, table.c.task_key == key, task_key=new)
        self._copy(tables.hidden_logs, tables.hidden_logs.c.key == key, key=new)
        if source := forks.source_of(db, key):
            forks.link(self._batch, new, self._keys[source[0]], source[1])

    def _copy_task(self, key: int) -> None:
        batch, new = self._batch, self._keys[key]
        row = self._staged.db.execute(select(tables.tasks).where(tables.tasks.c.key == key)).first()
        if row is None:
            return
        task = TaskRow(*row)
        task.key, task.epoch = new, max(task.epoch, retired.first_epoch(batch, self._namespace))
        batch.add(task)
        batch.readied = True
        self._copy(tables.origins, tables.origins.c.key == key, key=new, epoch_floor=task.epoch)
        for table in (tables.inbox, tables.requests):
            self._copy(table, table.c.task_key == key, task_key=new)
        self._response.tasks += 1
        self._response.events += task.last_seq

    def _copy_named(self, table: Table) -> int:
        """Those that the store has stay as they are."""
        have = set(self._batch.db.scalars(select(table.c.name).where(table.c.namespace == self._namespace)))
        new = [name for name in self._staged.db.scalars(select(table.c.name)) if name not in have]
        for name in new:
            self._copy(table, table.c.name == name)
        return len(new)

    def _copy(self, table: Table, which: ColumnElement[bool], **changes: int) -> None:
        # The store numbers requests itself.
        columns = list(table.c)[table is tables.requests :]
        query = select(*columns).where(which).order_by(*table.primary_key)
        if "namespace" in table.c:
            query = query.where(table.c.namespace == self._namespace)
        for rows in self._staged.db.execute(query).partitions(_ROWS_AT_ONCE):
            self._batch.db.execute(insert(table), [row._asdict() | changes for row in rows])
