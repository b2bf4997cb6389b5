"""Getting a claimed task's state: from this runner's cache, or else from its log."""

from collections import OrderedDict
from time import monotonic
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server.kernel.task.fold import check_seq
from noeta_server.kernel.task.state import DamagedLog, TaskState
from noeta_server.runner.link import Link
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.program import LoadedTask, Program
from noeta_server.runner.snapshots import MIN_EVENTS, Snapshots, is_due

_CACHE_BYTES = 128 * MIB
_TASK_BYTES = 16 * 1024
# A runner never hears that a task went on elsewhere, so one that is quick to fold again is kept only briefly.
_SHORT_LOG_S = 30.0


class Pickup:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._cache: OrderedDict[str, tuple[LoadedTask[Any], int]] = OrderedDict()
        self._bytes = 0
        # When each task with a short log is to be forgotten, soonest first.
        self._expiries: OrderedDict[str, float] = OrderedDict()
        self.snapshots = Snapshots(link)

    async def load(self, claimed: pb.ClaimedTask, program: Program[Any]) -> LoadedTask[Any]:
        loaded = self._take(claimed.task_id)
        if (
            loaded is None
            or (loaded.log_id, loaded.agent) != (claimed.log_id, claimed.agent)
            or loaded.state.seq > claimed.last_seq
        ):
            if loaded is not None:
                loaded.close()
            saved = (
                await self.snapshots.fetch(claimed.task_id, program)
                if claimed.last_seq > MIN_EVENTS
                else None
            )
            loaded = (
                LoadedTask(saved, saved_seq=saved.seq)
                if saved
                else LoadedTask(program.state_type(claimed.task_id))
            )
        state, loaded.log_id, loaded.agent = loaded.state, claimed.log_id, claimed.agent
        if claimed.events and not state.seq and not claimed.events[0].event.task_created.history_from:
            for recorded in claimed.events:
                _apply(state, recorded, program)
        if not state.seq:
            await self._fold_sources(state, claimed.task_id, program)
            await self._fold(state, claimed.task_id, 0, claimed.last_seq, program)
        elif state.seq < claimed.last_seq:
            await self._fold(state, claimed.task_id, state.seq, claimed.last_seq, program)
        return loaded

    async def _fold_sources(self, state: TaskState, task_id: str, program: Program[Any]) -> None:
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
            await self._fold(state, task_id, 0, through, program)

    async def _fold(
        self, state: TaskState, task_id: str, after: int, through: int, program: Program[Any]
    ) -> None:
        async for recorded in self._link.events(task_id, after, through, state.task_id):
            _apply(state, recorded, program)
        if state.seq != through:
            raise DamagedLog(f"the log of task {task_id} stops at event {state.seq} of {through}")

    def after_commit(self, log: ClaimedLog[Any], program: Program[Any], loaded: LoadedTask[Any]) -> None:
        state = loaded.state
        if is_due(state, loaded.saved_seq) and not log.staged and log.is_folded and state.ended is None:
            loaded.saved_seq = state.seq
            self.snapshots.save(log.lease(), state, program, lambda: setattr(loaded, "saved_seq", 0))

    def keep(self, loaded: LoadedTask[Any]) -> None:
        """Remember a waiting task, evicting those that have waited longest."""
        size = _TASK_BYTES + (loaded.memory.size if loaded.memory else 0)
        self._cache[loaded.state.task_id] = loaded, size
        self._bytes += size
        now = monotonic()
        if loaded.state.seq <= MIN_EVENTS:
            self._expiries[loaded.state.task_id] = now + _SHORT_LOG_S
        while self._expiries and next(iter(self._expiries.values())) < now:
            self._evict(next(iter(self._expiries)))
        # The newest stays however large, or each of its wakes would fold it again.
        while self._bytes > _CACHE_BYTES and len(self._cache) > 1:
            self._evict(next(iter(self._cache)))

    def close(self) -> None:
        for task_id in list(self._cache):
            self._evict(task_id)

    def _evict(self, task_id: str) -> None:
        if loaded := self._take(task_id):
            loaded.close()

    def _take(self, task_id: str) -> LoadedTask[Any] | None:
        loaded, size = self._cache.pop(task_id, (None, 0))
        self._bytes -= size
        self._expiries.pop(task_id, None)
        return loaded


def _apply(state: TaskState, recorded: pb.Recorded, program: Program[Any]) -> None:
    check_seq(state, recorded)
    program.apply(state, recorded.event)
