"""Imports and deletions that are under way. Each is recorded, so any store can finish or undo it."""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection, delete, insert, select, update

from noeta_client.errors import Internal
from noeta_server.store.archive import purging
from noeta_server.store.db.database import Database
from noeta_server.store.db.tables import job_logs, job_trees, jobs, tasks
from noeta_server.store.db.visibility import DELETING, IMPORTING, NOT_YET, PUBLISHING
from noeta_server.store.tasks.records import retired
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_ROWS, PART_TASKS, Parts
from noeta_server.store.txn.writer import Writer

_T = TypeVar("_T")

_WAIT_S = 0.05


class Job(NamedTuple):
    id: str
    namespace: str


class Jobs:
    def __init__(self, database: Database, writer: Writer, parts: Parts, *, shared: bool) -> None:
        """`shared` says that other stores may be using the database."""
        self.read, self._writer, self._parts, self._shared = database.read, writer, parts, shared
        self._own: set[Job] = set()

    @contextmanager
    def new(self, namespace: str) -> Iterator[Job]:
        """Make a job that the caller works on.

        If it is unfinished when the block ends, `resume` finishes it.
        """
        job = Job(secrets.token_hex(8), namespace)
        self._own.add(job)
        try:
            yield job
        finally:
            self._own.remove(job)

    async def submit(self, part: Callable[[Batch], _T]) -> _T:
        return await self._parts.submit(part)

    async def finish(self, job: Job) -> None:
        """Do the rest of a job. An import that is not all written is undone."""
        while not await self.submit(partial(advance, job=job)):
            pass

    async def resume(self) -> None:
        """Finish the jobs that nobody is working on."""
        for job, worked_at in (await self.read(_all)).items():
            if self._is_abandoned(job, worked_at):
                # The writer has logged the fault. One broken job must not hold up the others.
                with suppress(Internal):
                    await self.finish(job)

    async def outwait(self, namespace: str) -> None:
        """Return once the jobs that a namespace has now are over."""
        for job in [job for job in await self.read(_all) if job.namespace == namespace]:
            while (worked_at := (await self.read(_all)).get(job)) is not None:
                await (self.finish(job) if self._is_abandoned(job, worked_at) else asyncio.sleep(_WAIT_S))

    def _is_abandoned(self, job: Job, worked_at: float) -> bool:
        if job in self._own:
            return False
        # The difference may be negative if the clock has been set back.
        return not self._shared or abs(self._writer.clock() - worked_at) > self._writer.settings.lease_s


def _all(db: Connection) -> dict[Job, float]:
    return {Job(row.id, row.namespace): row.worked_at for row in db.execute(select(jobs))}


def begin(batch: Batch, job: Job, state: str) -> None:
    batch.db.execute(insert(jobs).values(**job._asdict(), state=state, worked_at=batch.now))


def lock(batch: Batch, job: Job) -> str | None:
    """Take the job's lock and note that it is being worked on. Returns its state, or None if it is over."""
    retired.lock(batch, job.namespace)
    renew = update(jobs).values(worked_at=batch.now).where(jobs.c.id == job.id)
    batch.db.execute(renew)
    state: str | None = batch.db.scalar(select(jobs.c.state).where(jobs.c.id == job.id))
    return state


def set_state(batch: Batch, job: Job, state: str) -> None:
    batch.db.execute(update(jobs).values(state=state).where(jobs.c.id == job.id))


def advance(batch: Batch, job: Job) -> bool:
    """Do the next part of a job. Returns whether the job is over."""
    state = lock(batch, job)
    if state == IMPORTING:
        set_state(batch, job, DELETING)
    if state is not None:
        if not (_publish(batch, job) if state == PUBLISHING else purging.purge(batch, *job)):
            return False
        batch.db.execute(delete(jobs).where(jobs.c.id == job.id))
    return True


def _publish(batch: Batch, job: Job) -> bool:
    """Make the next few imported tasks claimable. Returns whether that finished the job."""
    db, listed = batch.db, job_logs.c.job_id == job.id
    keys = db.scalars(select(job_logs.c.key).where(listed).order_by(job_logs.c.key).limit(PART_TASKS)).all()
    if keys:
        ids = db.scalars(select(tasks.c.id).where(tasks.c.key.in_(keys))).all()
        batch.tasks.load(job.namespace, ids)
        # The tasks are visible already, so a post may have replaced NOT_YET with a real time, which must
        # stay.
        for task in filter(None, (batch.tasks.find(job.namespace, task_id) for task_id in ids)):
            if task.ready_at == NOT_YET:
                task.ready_at = task.updated_at if task.wake_at is None else None
            if task.review_at == NOT_YET:
                task.review_at = task.updated_at if task.cancelled else None
        batch.outbox.readied = True
        db.execute(delete(job_logs).where(listed, job_logs.c.key <= keys[-1]))
    if len(keys) == PART_TASKS:
        return False
    own = job_trees.c.job_id == job.id
    roots = select(job_trees.c.root_id).where(own).order_by(job_trees.c.root_id).limit(PART_ROWS)
    return db.execute(delete(job_trees).where(own, job_trees.c.root_id.in_(roots))).rowcount < PART_ROWS
