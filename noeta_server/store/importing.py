"""Moving a staged import into the store, in one transaction."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from sqlalchemy import Table, select

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_client.limits import MIB
from noeta_server.store import blobs, forks, origins, retired, tables
from noeta_server.store.batch import Batch
from noeta_server.store.rows import TaskRow
from noeta_server.store.scratch import scratch_database
from noeta_server.store.staged_log import StagedLog
from noeta_server.store.staging import Line, Staged, at_line, stage
from noeta_server.store.statements import Args, insert_into
from noeta_server.store.stepping import windows
from noeta_server.store.writer import Writer

# What one statement copies.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 2048, 4 * MIB

_insert_into = cache(insert_into)


async def run(
    writer: Writer, namespace: str, lines: Iterable[Line], bare_id: str, folder: Path
) -> pb.ImportResponse:
    """`folder` is for working files. The caller must not cancel this while it uses them."""
    with scratch_database(folder / "staged.db") as db:
        staged = Staged(db, namespace)
        await asyncio.to_thread(stage, staged, lines, bare_id)
        return await writer.submit(partial(_import, staged=staged))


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
        # By staged key, in order.
        self._tasks = {row[0]: TaskRow(*row) for row in self._rows(tables.tasks)}
        self._links = {key: (source, through) for key, source, through in self._rows(tables.forks)}
        self._bare_source: TaskRow | None = None
        self._bare_blobs: set[str] = set()

    def plan(self) -> None:
        staged = self._staged
        self._batch.flush()
        retired.lock(self._batch, self._namespace)
        self._batch.load(self._namespace, [task.id for task in self._tasks.values()])
        held, old_trees = set(self._held()), set[str]()
        for task in self._tasks.values():
            with at_line(staged.starts[task.key - 1]):
                self._plan_task(task, old_trees, task.key in held)
        for key, source in reversed(self._links.items()):
            if key in self._wanted:
                self._wanted |= {source[0]} - self._keys.keys()
        if staged.bare:
            self._response.task_id = staged.bare.task.id
            if self._wanted:
                with at_line(staged.starts[0]):
                    self._plan_bare(staged.bare)

    def _plan_task(self, task: TaskRow, old_trees: set[str], held: bool) -> None:
        known = self._batch.find(self._namespace, task.id)
        if known is not None and not task.root_id:
            old_trees.add(task.id)
        if known is None and task.tree_id not in old_trees:
            origins.check_unused(self._batch, self._namespace, task.id)
            self._wanted.add(task.key)
        elif known is not None and task.tree_id in old_trees and held:
            self._keys[task.key] = known.key
            self._response.skipped += 1
        else:
            raise InvalidRequest(
                f"the store has a different or shorter task {known.id if known else task.tree_id}; "
                "delete that first"
            )

    def _held(self) -> Iterator[int]:
        """The keys of the staged tasks that the store has, as they were then or further on."""
        pairs = {
            task.key: known
            for task in self._tasks.values()
            if (known := self._batch.find(self._namespace, task.id))
            and known.last_seq >= task.last_seq
            and known.inbox_seq >= task.inbox_seq
        }
        for filed in windows(self._staged.db, list(pairs)):
            tasks = {pairs[key].key: self._tasks[key] for key in filed.keys}
            for stored in windows(self._batch.db, list(tasks)):
                for task in map(tasks.__getitem__, stored.keys):
                    with at_line(self._staged.starts[task.key - 1]):
                        same = _starts_with(stored.events(pairs[task.key]), filed.events(task))
                    if same:
                        yield task.key

    def _plan_bare(self, log: StagedLog) -> None:
        """A bare log brings neither its source nor its blobs, so the store must have them."""
        batch, created = self._batch, log.created
        if created.history_from:
            source = self._bare_source = batch.task(self._namespace, created.history_from)
            if source.last_seq < created.history_through:
                raise InvalidRequest(f"the log of task {source.id} stops before history_through")
            forks.check_distinct(batch, self._namespace, log.task.id, source.key)
        self._bare_blobs = blobs.hold(batch, self._namespace, log.named_blobs)
        for blob_id, needed in log.named_blobs.items():
            if needed and blob_id not in self._bare_blobs:
                raise InvalidRequest(f"the log shows blob {blob_id}, which is not here; use `noeta export`")

    def commit(self) -> pb.ImportResponse:
        batch, bare = self._batch, self._staged.bare
        for key in sorted(self._wanted):
            self._keys[key] = batch.new_key()
            self._add(key)
        if self._wanted:
            self._copy_blobs()
            self._copy_logs()
        if bare and self._wanted:
            task = batch.task(self._namespace, bare.task.id)
            blobs.tie(batch, task, self._bare_blobs)
            if self._bare_source:
                forks.link(batch, task.key, self._bare_source.key, bare.created.history_through)
        self._copy_named(tables.agents)
        self._response.schedules = self._copy_named(tables.schedules)
        batch.flush()
        return self._response

    def _add(self, key: int) -> None:
        batch, new = self._batch, self._keys[key]
        if source := self._links.get(key):
            forks.link(batch, new, self._keys[source[0]], source[1])
        if task := self._tasks.get(key):
            task.key, task.epoch = new, max(task.epoch, retired.first_epoch(batch, self._namespace))
            batch.add(task)
            batch.readied = True
            self._response.tasks += 1
            self._response.events += task.last_seq

    def _copy_blobs(self) -> None:
        ids = blobs.used_by(self._staged.db, sorted(self._wanted))
        if lacking := ids - blobs.hold(self._batch, self._namespace, ids):
            for table in (tables.blobs, tables.blob_chunks):
                self._insert(table, (row for row in self._rows(table) if row[1] in lacking))

    def _copy_logs(self) -> None:
        keys, wanted = self._keys, self._wanted
        for table in (tables.events, tables.blob_uses, tables.hidden_logs, tables.inbox):
            self._insert(table, ((keys[row[0]], *row[1:]) for row in self._rows(table) if row[0] in wanted))
        # The store numbers requests itself.
        requests = ((keys[row[1]], *row[2:]) for row in self._rows(tables.requests) if row[1] in wanted)
        self._insert(tables.requests, requests, skip=1)
        for origin in self._staged.earlier.origins.values():
            if origin.key in wanted:
                task = self._tasks[origin.key]
                origins.add(self._batch, origin._replace(key=task.key, epoch_floor=task.epoch))

    def _copy_named(self, table: Table) -> int:
        """Those that the store has stay as they are."""
        have = set(self._batch.db.scalars(select(table.c.name).where(table.c.namespace == self._namespace)))
        return self._insert(table, (row for row in self._rows(table) if row[1] not in have))

    def _rows(self, table: Table) -> Iterator[Args]:
        with self._staged.db.execute(select(table).order_by(*table.primary_key)) as rows:
            yield from map(tuple, rows)

    def _insert(self, table: Table, rows: Iterable[Args], *, skip: int = 0) -> int:
        count = 0
        for some in _in_portions(rows):
            _insert_into(table, skip=skip).run(self._batch.db, some)
            count += len(some)
        return count


def _starts_with(log: Iterable[pb.Recorded], start: Iterable[pb.Recorded]) -> bool:
    pairs = zip(start, log, strict=False)
    # The JSON form respaces the JSON inside an event.
    return all(ours == theirs or codec.encode(ours) == codec.encode(theirs) for theirs, ours in pairs)


def _in_portions(rows: Iterable[Args]) -> Iterator[list[Args]]:
    some: list[Args] = []
    size = 0
    for row in rows:
        some.append(row)
        size += sum([len(value) for value in row if isinstance(value, bytes)])
        if len(some) == _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield some
            some, size = [], 0
    if some:
        yield some
