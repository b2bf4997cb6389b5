"""Getting a claimed task's state: from this runner's cache, or else from its log."""

from collections import OrderedDict
from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server.kernel.agent.fold import check_seq
from noeta_server.kernel.agent.reducers import Folding
from noeta_server.kernel.agent.request import RequestHasher
from noeta_server.kernel.agent.state import DamagedLog, TaskState
from noeta_server.runner.link import Link
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.snapshots import MIN_EVENTS, Snapshots, is_due

_CACHE_BYTES = 128 * MIB
_TASK_BYTES = 16 * 1024
_EVENT_BYTES = 2 * 1024
# A runner never hears that a task went on elsewhere, so one that is quick to fold again is kept only briefly.
_SHORT_LOG_S = 30.0


class Closeable(Protocol):
    def close(self) -> None: ...


@dataclass
class Folded:
    """A task's state, and what is worth keeping with it between claims."""

    state: TaskState
    hasher: RequestHasher = field(default_factory=RequestHasher)
    # The seq of its newest snapshot.
    saved_seq: int = 0
    # For the program that drives the task, such as a suspended workflow.
    kept: Closeable | None = None
    # Tells it from a later task that has the same id.
    log_id: str = ""

    def close(self) -> None:
        if self.kept is not None:
            self.kept.close()
            self.kept = None


class Pickup:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._cache: OrderedDict[str, tuple[Folded, int]] = OrderedDict()
        self._bytes = 0
        # When each task with a short log is to be forgotten, soonest first.
        self._expiries: OrderedDict[str, float] = OrderedDict()
        self.snapshots = Snapshots(link)

    async def load(self, claimed: pb.ClaimedTask, folding: Folding) -> Folded:
        folded = self._take(claimed.task_id)
        if folded is None or folded.log_id != claimed.log_id or folded.state.seq > claimed.last_seq:
            if folded is not None:
                folded.close()
            saved = (
                await self.snapshots.fetch(claimed.task_id, folding)
                if claimed.last_seq > MIN_EVENTS
                else None
            )
            folded = Folded(saved, saved_seq=saved.seq) if saved else Folded(TaskState(claimed.task_id))
        state, folded.log_id = folded.state, claimed.log_id
        if claimed.events and not state.seq and not claimed.events[0].event.task_created.history_from:
            for recorded in claimed.events:
                _apply(state, recorded, folding)
        if not state.seq:
            await self._fold_sources(state, claimed.task_id, folding)
            await self._fold(state, claimed.task_id, 0, claimed.last_seq, folding)
        elif state.seq < claimed.last_seq:
            await self._fold(state, claimed.task_id, state.seq, claimed.last_seq, folding)
        return folded

    async def _fold_sources(self, state: TaskState, task_id: str, folding: Folding) -> None:
        """Fold the logs that a fork continues, oldest first."""
        sources = []
        while True:
            first = [recorded async for recorded in self._link.events(task_id, 0, 1, state.task_id)]
            if not first:
                raise DamagedLog(f"the log of task {task_id} has no first event")
            created = first[0].event.task_created
            if not (task_id := created.history_from):
                break
            sources.append((task_id, created.history_through))
        for task_id, through in reversed(sources):
            await self._fold(state, task_id, 0, through, folding)

    async def _fold(self, state: TaskState, task_id: str, after: int, through: int, folding: Folding) -> None:
        async for recorded in self._link.events(task_id, after, through, state.task_id):
            _apply(state, recorded, folding)
        if state.seq != through:
            raise DamagedLog(f"the log of task {task_id} stops at event {state.seq} of {through}")

    def after_commit(self, log: ClaimedLog, folded: Folded) -> None:
        state = folded.state
        if is_due(state, folded.saved_seq) and not log.staged and state.ended is None:
            folded.saved_seq = state.seq
            self.snapshots.save(log.lease(), state, log.folding, lambda: setattr(folded, "saved_seq", 0))

    def keep(self, folded: Folded) -> None:
        """Remember a waiting task, evicting those that have waited longest."""
        # A conversation is held about twice, in its events and as messages. A workflow holds all its events.
        size = _TASK_BYTES + (folded.state.seq * _EVENT_BYTES if folded.kept else 2 * folded.hasher.size)
        self._cache[folded.state.task_id] = folded, size
        self._bytes += size
        now = monotonic()
        if folded.state.seq <= MIN_EVENTS:
            self._expiries[folded.state.task_id] = now + _SHORT_LOG_S
        while self._expiries and next(iter(self._expiries.values())) < now:
            self._evict(next(iter(self._expiries)))
        # The newest stays however large, or each of its wakes would fold it again.
        while self._bytes > _CACHE_BYTES and len(self._cache) > 1:
            self._evict(next(iter(self._cache)))

    def close(self) -> None:
        for task_id in list(self._cache):
            self._evict(task_id)

    def _evict(self, task_id: str) -> None:
        if folded := self._take(task_id):
            folded.close()

    def _take(self, task_id: str) -> Folded | None:
        folded, size = self._cache.pop(task_id, (None, 0))
        self._bytes -= size
        self._expiries.pop(task_id, None)
        return folded


def _apply(state: TaskState, recorded: pb.Recorded, folding: Folding) -> None:
    check_seq(state, recorded)
    folding.apply(state, recorded.event)
