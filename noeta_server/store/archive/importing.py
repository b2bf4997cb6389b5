"""Moving a staged import into the store. It is written out of sight, and one transaction shows all of it."""

import asyncio
import heapq
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace
from sqlalchemy import Table, select

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest, NoetaError, Unavailable
from noeta_server.store.archive import jobs, purging
from noeta_server.store.archive.import_plan import Overtaken, Plan
from noeta_server.store.archive.jobs import Job, Jobs
from noeta_server.store.archive.staged_log import StagedLog
from noeta_server.store.archive.staging import Line, Staged, at_line, stage
from noeta_server.store.db import tables
from noeta_server.store.db.scratch import scratch_database
from noeta_server.store.db.statements import Args, insert_into
from noeta_server.store.db.visibility import IMPORTING, NOT_YET, PUBLISHING
from noeta_server.store.tasks.records import blobs, forks, origins, retired
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS, in_parts
from noeta_server.store.txn.rows import TaskRow

_TRIES = 5

_insert_into = cache(insert_into)

# Returns whether the plan still holds.
_Part = Callable[[Batch], bool]


async def run(
    work: Jobs, namespace: str, lines: Iterable[Line], bare_id: str, folder: Path
) -> pb.ImportResponse:
    """`folder` is for working files. The caller must not cancel this while it uses them."""
    with scratch_database(folder / "staged.db") as db:
        staged = Staged(db, namespace)
        await asyncio.to_thread(stage, staged, lines, bare_id)
        for _ in range(_TRIES):
            try:
                return await _try(work, staged)
            except Overtaken:
                await work.outwait(namespace)
    raise Unavailable("Nothing was imported, since other calls kept changing the same tasks; send it again")


async def _try(work: Jobs, staged: Staged) -> pb.ImportResponse:
    plan = await asyncio.to_thread(Plan, staged)
    await work.read(plan.compare)
    await asyncio.to_thread(plan.add_sources)
    with work.new(staged.namespace) as job:
        move = _Move(job, staged, plan)
        await work.submit(partial(jobs.begin, job=job, state=IMPORTING))
        try:
            with closing(move.parts()) as parts:
                while part := await asyncio.to_thread(next, parts, None):
                    if not await work.submit(partial(_unless_undone, job=job, part=part)):
                        raise Overtaken
        except Exception:
            # If the database is down, the janitor undoes it later.
            with suppress(NoetaError):
                await work.finish(job)
            raise
        await work.finish(job)
    return move.response


def _unless_undone(batch: Batch, job: Job, part: _Part) -> bool:
    """Another store undoes the import if this one stalls for longer than a lease."""
    return jobs.lock(batch, job) == IMPORTING and part(batch)


class _Move:
    """A part may be run again if its transaction fails, so it changes nothing that it reads."""

    def __init__(self, job: Job, staged: Staged, plan: Plan) -> None:
        self._job, self._staged, self._plan, self._namespace = job, staged, plan, staged.namespace
        self.response = pb.ImportResponse(skipped=len(plan.skipped))
        if staged.bare:
            self.response.task_id = staged.bare.task.id
        # The store's key for each staged log that has been added.
        self._keys: dict[int, int] = {}

    def parts(self) -> Generator[_Part, None, None]:
        """Each must have committed before the next is asked for."""
        for logs in in_parts(self._logs(), lambda _: 0, PART_TASKS):
            yield partial(self._add_logs, logs=logs)
        for table in (tables.events, tables.inbox, tables.requests, tables.blob_uses):
            for rows in in_parts(self._rows_of_logs(table), _bytes_in):
                yield partial(_insert, table=table, rows=rows)
        # Blobs come after their uses, which keep them from being discarded.
        for pieces in in_parts(self._pieces(), lambda piece: len(piece.data), PART_TASKS):
            yield partial(blobs.receive, namespace=self._namespace, pieces=pieces, at=0.0)
        yield self._show

    def _logs(self) -> Iterator[TaskRow]:
        """In the order of the file, in which a root comes before its tree and a source before its forks."""
        tasks = (TaskRow(*row) for row in self._staged.rows(tables.tasks))
        hidden = (forks.stand_in(*row) for row in self._staged.rows(tables.hidden_logs))
        for log in heapq.merge(tasks, hidden, key=lambda log: log.key):
            if log.key in self._plan.wanted:
                if self._has_task(log):
                    self.response.tasks += 1
                    self.response.events += log.last_seq
                yield log

    def _has_task(self, log: TaskRow) -> bool:
        origin = self._staged.earlier.origins.get(log.id)
        return origin is not None and origin.key == log.key

    def _add_logs(self, batch: Batch, logs: Sequence[TaskRow]) -> bool:
        namespace, plan, bare = self._namespace, self._plan, self._staged.bare
        ids = [log.id for log in logs if self._has_task(log)]
        links = {log.key: plan.links[log.key] for log in logs if log.key in plan.links}
        old_sources = {source: plan.skipped[source] for source, _ in links.values() if source in plan.skipped}
        if origins.taken(batch.db, namespace, ids) or not self._lock(batch, old_sources.values()):
            return False
        if bare:
            with at_line(self._staged.starts[0]):
                source, blob_ids = self._needs_of(batch, bare)
        self._keys.update((staged_key, key) for staged_key, (key, _) in old_sources.items())
        added = [self._add_log(batch, log) for log in logs]
        for key, (source_key, through) in links.items():
            forks.link(batch, self._keys[key], self._keys[source_key], through)
        if bare:
            blobs.tie(batch, added[0], blob_ids)
            if source:
                forks.link(batch, added[0].key, source.key, bare.created.history_through)
        # A hidden log has no row yet that would keep its key from being drawn again.
        retired.note(batch, namespace, [replace(added[-1], epoch=0)])
        # The other operations of this transaction must find neither the tasks, nor their ids free.
        batch.tasks.forget([new for new, log in zip(added, logs, strict=True) if self._has_task(log)])
        batch.tasks.rowless.update((namespace, task_id) for task_id in ids)
        return True

    def _lock(self, batch: Batch, tasks: Collection[tuple[int, str]]) -> bool:
        """Returns whether the store still has the tasks with these keys and ids."""
        batch.tasks.load(self._namespace, [task_id for _, task_id in tasks])
        found = ((key, batch.tasks.find(self._namespace, task_id)) for key, task_id in tasks)
        return all(task is not None and task.key == key for key, task in found)

    def _needs_of(self, batch: Batch, log: StagedLog) -> tuple[TaskRow | None, set[str]]:
        """A bare log brings neither its source nor its blobs, so the store must have them."""
        created, source = log.created, None
        if created.history_from:
            source = batch.tasks.get(self._namespace, created.history_from)
            if source.last_seq < created.history_through:
                raise InvalidRequest(f"the log of task {source.id} stops before history_through")
            forks.check_distinct(batch, self._namespace, log.task.id, source.key)
        blob_ids = blobs.hold(batch, self._namespace, log.named_blobs)
        for blob_id, needed in log.named_blobs.items():
            if needed and blob_id not in blob_ids:
                raise InvalidRequest(f"the log shows blob {blob_id}, which is not here; use `noeta export`")
        return source, blob_ids

    def _add_log(self, batch: Batch, log: TaskRow) -> TaskRow:
        new = replace(log, key=next(batch.new_keys))
        self._keys[log.key] = new.key
        # The job lists the live tasks, to publish them, and the hidden logs, to undo them.
        if not new.ended:
            batch.db.defer(purging.LIST_LOG, (self._job.id, new.key, 0.0))
        if not self._has_task(log):
            forks.hide(batch, new)
            return new
        if not new.root_id:
            batch.db.defer(purging.LIST_TREE, (self._job.id, new.id, 0.0))
        if not new.ended:
            new.review_at = NOT_YET
            new.ready_at = None if new.claimable_at is None else NOT_YET
        new.epoch = max(new.epoch, retired.first_epoch(batch, self._namespace))
        batch.tasks.add(new)
        origins.add(batch, self._staged.earlier.origins[new.id]._replace(key=new.key, epoch_floor=new.epoch))
        return new

    def _rows_of_logs(self, table: Table) -> Iterator[Args]:
        """The wanted rows from `task_key` on, with the store's keys."""
        at = _skipped_columns(table)
        for row in self._staged.rows(table):
            if row[at] in self._plan.wanted:
                yield self._keys[row[at]], *row[at + 1 :]

    def _pieces(self) -> Iterator[blobs.Piece]:
        db = self._staged.db
        for blob_id in sorted(blobs.used_by(db, sorted(self._plan.wanted))):
            size = blobs.size_of(db, self._namespace, blob_id)
            for start, end in blobs.spans(pb.GetBlobRequest(), size):
                data = blobs.read_span(db, self._namespace, blob_id, start, end)
                yield blobs.Piece(blob_id, size, start, data)

    def _show(self, batch: Batch) -> bool:
        self._copy_named(batch, tables.agents)
        self.response.schedules = self._copy_named(batch, tables.schedules)
        jobs.set_state(batch, self._job, PUBLISHING)
        return True

    def _copy_named(self, batch: Batch, table: Table) -> int:
        """Those that the store has stay as they are."""
        have = set(batch.db.scalars(select(table.c.name).where(table.c.namespace == self._namespace)))
        if rows := [row for row in self._staged.rows(table) if row[1] not in have]:
            _insert(batch, table, rows)
        return len(rows)


def _skipped_columns(table: Table) -> int:
    """The store numbers requests itself."""
    return int(table is tables.requests)


def _insert(batch: Batch, table: Table, rows: Sequence[Args]) -> bool:
    _insert_into(table, skip=_skipped_columns(table)).run(batch.db, rows)
    return True


def _bytes_in(row: Args) -> int:
    return sum([len(value) for value in row if isinstance(value, bytes)])
