"""The store's periodic work: ending abandoned tasks, retrying blocked ones, firing schedules, deleting what
has expired, indexing new tasks, finishing interrupted jobs, sending webhooks, and polling for changes that
were not announced.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Self

from sqlalchemy import Connection

from noeta_client.errors import NoetaError, UnreadableLog
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.agent.fold import apply
from noeta_server.kernel.agent.state import AgentState
from noeta_server.store.archive import deletion
from noeta_server.store.archive.jobs import Jobs
from noeta_server.store.db.database import Database
from noeta_server.store.dispatch import abandoned, runners, schedules
from noeta_server.store.dispatch.rerouting import Rerouter
from noeta_server.store.queries import backfill
from noeta_server.store.queries.indexer import Indexer
from noeta_server.store.tasks import blocks, spending
from noeta_server.store.tasks.delivery import broadcasts, pending
from noeta_server.store.tasks.limits import upkeep
from noeta_server.store.tasks.records import blobs, pages, secrets
from noeta_server.store.txn.parts import Parts, Room
from noeta_server.store.txn.rows import Name, TaskRow, select_tasks
from noeta_server.store.txn.wakeups import Wakeups
from noeta_server.store.txn.writer import Writer
from noeta_server.store.webhooks.sender import Sender

log = logging.getLogger(__name__)

_SWEEP_S = 0.5
_SEND_S = 0.25
_PROMPT_S = 1.0
# Only a few tasks are ended together, since each takes several statements and clients' calls wait behind
# them.
_ENDS_AT_ONCE = 16
_POLL_S = 2.0
_EXPIRE_S = 60.0
_UNUSED_BLOB_S = 24 * 3600.0


class Janitor:
    def __init__(
        self,
        database: Database,
        writer: Writer,
        wakeups: Wakeups,
        parts: Parts,
        jobs: Jobs,
        retain_s: float | None,
        sender: Sender,
        *,
        shared: bool,
    ) -> None:
        self._shared = shared
        self._database, self._parts, self._jobs, self._retain_s = database, parts, jobs, retain_s
        self._read, self._writer, self._wakeups = database.read, writer, wakeups
        self._sweeping, self._rerouting = asyncio.Lock(), asyncio.Lock()
        self.sender = sender
        self._secrets_after = secrets.FIRST_PAGE
        self._rerouter = Rerouter(database, writer, parts)
        self.indexer = Indexer(database, parts)

    async def __aenter__(self) -> Self:
        rounds = _every(_SWEEP_S, self.sweep), _every(_SWEEP_S, self.fire), _every(_POLL_S, self.poll)
        expiry = _every(min(_EXPIRE_S, self._retain_s or _EXPIRE_S), self.expire)
        unfinished = _every(_POLL_S, self.resume), _every(_SWEEP_S, self.broadcast)
        rerouting = _every(_SWEEP_S, self.reroute)
        self._rounds = [asyncio.create_task(each) for each in (*rounds, expiry, *unfinished, rerouting)]
        self._rounds.append(asyncio.create_task(_every(_SEND_S, self.sender.send_due)))
        self._rounds.append(asyncio.create_task(_every(_POLL_S, self.erase_secrets)))
        self._rounds.append(asyncio.create_task(_every(_SWEEP_S, self.indexer.catch_up)))
        self._rounds.append(asyncio.create_task(_every(_SWEEP_S, self.tend_limits)))
        self._rounds.append(asyncio.create_task(_every(_POLL_S, self.count_old_logs)))
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(self._rounds)

    async def sweep(self) -> None:
        """End or block every task that is due for review and that no runner will advance."""
        async with self._sweeping:
            now = self._writer.clock
            while names := await self._read(abandoned.due_for_review, now()):
                doomed = await self._writer.submit(partial(abandoned.review, names=names[:_ENDS_AT_ONCE]))
                async with asyncio.TaskGroup() as group:
                    for task in doomed:
                        group.create_task(self._end(task))

    async def reroute(self) -> None:
        """Retry the blocked tasks that a live runner may take, and block those whose runners have gone."""
        async with self._rerouting:
            await self._rerouter.run()

    async def reroute_promptly(self) -> None:
        """Whoever deploys mended code expects its tasks to be unblocked once the runner is up.

        A long search must not hold that runner up, so the next round finishes it.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROMPT_S):
                await self.reroute()

    async def _end(self, task: TaskRow) -> None:
        try:
            end = partial(abandoned.end, name=(task.namespace, task.id), state=await self._fold(task))
            seq: int | None = task.last_seq
            while seq is not None:
                seq = await self._writer.submit(partial(end, after_seq=seq))
        except NoetaError as error:
            log.warning("Task %s could not be ended yet: %s", task.id, error, extra={"task_id": task.id})

    async def _fold(self, task: TaskRow) -> AgentState:
        state, seq = AgentState(task.id), 0
        while seq < task.last_seq:
            try:
                page = await self._read(pages.read_events, task, seq)
            except UnreadableLog:
                return AgentState(task.id)
            try:
                for recorded in page.events:
                    apply(state, recorded.event)
            except Exception:
                # The task must end all the same, though its open calls are then unknown.
                log.warning(
                    "The log of task %s cannot be folded", task.id, exc_info=True, extra={"task_id": task.id}
                )
                return AgentState(task.id)
            seq = page.events[-1].seq
        return state

    async def fire(self) -> None:
        """Create a task for every schedule that is due."""
        while await self._read(schedules.any_due, self._writer.clock()):
            await self._writer.submit(schedules.fire_due)

    async def tend_limits(self) -> None:
        """Let go the tasks that time has made room for, and take back what lost tasks held."""
        await upkeep.run(self._database, self._writer, self._parts, shared=self._shared)

    async def count_old_logs(self) -> None:
        """Make the tallies of the tasks that were stored before there were any."""
        await backfill.catch_up(self._database, self._parts)

    async def expire(self) -> None:
        """Delete the trees that are past the retention period, and uploads that nothing came to use."""
        now = self._writer.clock()
        if self._retain_s is not None:
            await deletion.expire_trees(self._jobs, now - self._retain_s)
        stale = now - _UNUSED_BLOB_S
        while unused := await self._read(blobs.unused, stale):
            for namespace, ids in unused.items():
                times = dict.fromkeys(ids, stale)
                await self._parts.submit(
                    partial(blobs.discard_unused, namespace=namespace, uploaded_by=times)
                )
        while await self._read(blobs.any_discarded):
            await self._parts.submit(lambda batch: blobs.drop_discarded(batch, Room()))

    async def erase_secrets(self) -> None:
        """Erase the secrets of ended tasks. Doing it here costs nothing to the tasks that have none."""
        while True:
            unused, self._secrets_after = await self._read(secrets.find_unused, self._secrets_after)
            if not unused:
                return
            await self._writer.submit(partial(secrets.erase, names=unused))

    async def resume(self) -> None:
        """Finish or undo the imports and deletions that were cut short."""
        await self._jobs.resume()

    async def broadcast(self) -> None:
        """Finish the broadcasts that had too many descendants to reach in one transaction."""
        await broadcasts.finish(self._database, self._parts)

    async def poll(self) -> None:
        """Check every followed task and watching runner for changes that were not announced here."""
        await self.refresh(self._wakeups.followers, self._wakeups.runners)

    async def refresh(self, task_names: Collection[Name], runner_names: Collection[Name]) -> None:
        """Read what is new for the followers of these tasks, and for these runners."""
        for task in await self._read(runners.with_unread, list(runner_names)) if runner_names else ():
            self._wakeups.tell_holder(task)
        for task, needs_person in await self._read(_followed, list(task_names)) if task_names else ():
            for follower in self._wakeups.followers.get((task.namespace, task.id), ()):
                if task.version > follower.version or needs_person:
                    follower.version = task.version
                    follower.request_read()


def _followed(db: Connection, names: list[Name]) -> list[tuple[TaskRow, bool]]:
    """Read each task, and whether a request, a spent budget or a block in its tree waits for a person."""
    by_namespace: dict[str, list[str]] = {}
    for namespace, task_id in names:
        by_namespace.setdefault(namespace, []).append(task_id)
    found = []
    for namespace, ids in by_namespace.items():
        rows = [TaskRow(*row) for row in select_tasks(db, namespace, ids)]
        roots = {task.tree_id for task in rows if task.children}
        trees = pending.waiting_trees(db, namespace, roots) | spending.stalled_trees(db, namespace, roots)
        trees |= blocks.blocked_trees(db, namespace, roots)
        found += [(task, task.blocked or (bool(task.children) and task.tree_id in trees)) for task in rows]
    return found


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await work()
        except NoetaError as error:
            log.debug("A round was skipped: %s", error)
        except Exception:
            log.exception("A round failed on a fault in the store")
