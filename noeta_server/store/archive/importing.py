"""Moving a staged import into the store.

Its rows are written hidden, and one transaction then shows them all.
"""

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

# One transaction's share of an import. It returns False if another write has made the plan stale.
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
    """Run a part, unless another store has undone the import because this one stalled for over a lease."""
    return jobs.lock(batch, job) == IMPORTING and part(batch)


class _Move:
    """Copies a planned import in parts. A failed part is run again, so no part changes its own inputs."""

    def __init__(self, job: Job, staged: Staged, plan: Plan) -> None:
        self._job, self._staged, self._plan, self._namespace = job, staged, plan, staged.namespace
        self.response = pb.ImportResponse(skipped=len(plan.skipped))
        if staged.bare:
            self.response.task_id = staged.bare.task.id
        # The store's key for each staged log that has been added.
        self._keys: dict[int, int] = {}

    def parts(self) -> Generator[_Part, None, None]:
        """Yield the import's parts in order. The caller must commit each one before asking for the next."""
        for logs in in_parts(self._logs(), lambda _: 0, PART_TASKS):
            yield partial(self._add_logs, logs=logs)
        for table in (
            tables.events,
            tables.inbox,
            tables.requests,
            tables.turns,
            tables.blob_uses,
            tables.terms,
            tables.index_queue,
            tables.tallies,
        ):
            for rows in in_parts(self._rows_of_logs(table), _bytes_in):
                yield partial(_insert, table=table, rows=rows)
        # Blobs are written after the rows that refer to them, so that the janitor never finds them unused.
        for pieces in in_parts(self._pieces(), lambda piece: len(piece.data), PART_TASKS):
            yield partial(blobs.receive, namespace=self._namespace, pieces=pieces, at=0.0)
        yield self._show

    def _logs(self) -> Iterator[TaskRow]:
        """Yield the wanted logs in file order, which has a root before its tree and a source before its
        forks.
        """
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
        # A hidden log has no row yet that would stop its key from being chosen again, so the key is retired.
        retired.note(batch, namespace, [replace(added[-1], epoch=0)])
        # Other operations in this transaction must not find these tasks, and must not reuse their ids.
        batch.tasks.forget([new for new, log in zip(added, logs, strict=True) if self._has_task(log)])
        batch.tasks.rowless.update((namespace, task_id) for task_id in ids)
        return True

    def _lock(self, batch: Batch, tasks: Collection[tuple[int, str]]) -> bool:
        """Lock the tasks with these keys and ids. Returns whether the store still has them all."""
        batch.tasks.load(self._namespace, [task_id for _, task_id in tasks])
        found = ((key, batch.tasks.find(self._namespace, task_id)) for key, task_id in tasks)
        return all(task is not None and task.key == key for key, task in found)

    def _needs_of(self, batch: Batch, log: StagedLog) -> tuple[TaskRow | None, set[str]]:
        """Find a bare log's source and blobs. The file does not carry them, so the store must have them."""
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
        # The job lists live tasks so that it can publish them, and hidden logs so that it can undo them.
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
        """Yield the wanted logs' rows of a table, from `task_key` on, with the store's keys for the staged
        ones.
        """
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
        """Copy the staged agents or schedules whose names the store lacks. Returns how many there were."""
        have = set(batch.db.scalars(select(table.c.name).where(table.c.namespace == self._namespace)))
        if rows := [row for row in self._staged.rows(table) if row[1] not in have]:
            _insert(batch, table, rows)
        return len(rows)


def _skipped_columns(table: Table) -> int:
    """Count the leading columns that are not copied. The store gives requests and tallies new keys."""
    return int(table is tables.requests or table is tables.tallies)


def _insert(batch: Batch, table: Table, rows: Sequence[Args]) -> bool:
    _insert_into(table, skip=_skipped_columns(table)).run(batch.db, rows)
    return True


def _bytes_in(row: Args) -> int:
    return sum([len(value) for value in row if isinstance(value, bytes)])
