"""How many tasks a runner asks for, and when.

A task that waits for a model costs only a connection and some memory, so by default a runner holds thousands
of those. It holds far fewer that are doing anything else, and leaves the rest of the queue to other runners.
"""

import asyncio
import resource
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from noeta_client import v1 as pb
from noeta_server.defaults import ACTIVE_TASKS, CONCURRENCY
from noeta_server.runner.claims import Claims

# Open files that belong to no task.
OTHER_FILES = 256
# A connection to the model, and a few for tools.
_FILES_PER_TASK = 4

# A request starts small, and grows while the store fills it, so that idle runners each get part of a burst.
_SMALLEST, _GROWTH, _LARGEST = 2, 4, 128
# Beyond ACTIVE_TASKS, a runner measures how late a timer fires before it takes up to _STEP more.
_STEP = 64
_TIMER_S = 0.01
_MAX_LAG_S = 0.02


def default_concurrency() -> int:
    """As many tasks as this process's limit on open files allows."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return CONCURRENCY
    return max(ACTIVE_TASKS, min(CONCURRENCY, (files - OTHER_FILES) // _FILES_PER_TASK))


class Demand(NamedTuple):
    tasks: int
    # A large request never waits at the store, where it would take the whole of the next burst.
    may_wait: bool


class Intake:
    def __init__(self, claims: Claims, concurrency: int | None) -> None:
        self._claims = claims
        self.concurrency = concurrency or default_concurrency()
        self._active_limit = concurrency or ACTIVE_TASKS
        self._size = _SMALLEST
        self._held_after_claim = 0
        self._lag_s = 0.0

    async def next_demand(self) -> Demand:
        """Wait until the runner can take more tasks."""
        tasks = min(await self._room(), self._size)
        return Demand(tasks, tasks <= _SMALLEST)

    def note_claim(self, demand: Demand, given: Sequence[pb.ClaimedTask]) -> None:
        if len(given) < demand.tasks:
            self._size = _SMALLEST
        elif any(task.isolation == pb.ISOLATION_GROUP for task in given):
            # The suspects of each claim take one of the runner's few child processes, however few they are.
            self._size = _LARGEST
        else:
            self._size = min(self._size * _GROWTH, _LARGEST)
        self._held_after_claim = len(self._claims)

    async def _room(self) -> int:
        claims = self._claims
        while True:
            await claims.wait_for_room(self.concurrency)
            if len(claims) >= self._active_limit:
                await self._measure_lag()
            if (room := self._active_limit - len(claims)) > 0 or (room := self._room_beside_calls()) > 0:
                return room

    def _room_beside_calls(self) -> int:
        held = len(self._claims)
        active = held - sum(1 for log in self._claims.held.values() if log.model_calls)
        room = min(self.concurrency - held, self._active_limit - active, _STEP)
        if self._lag_s > _MAX_LAG_S:
            # One task for every two that have left. The load falls, and urgent tasks still get in.
            return min(room, (self._held_after_claim - held) // 2)
        return room

    async def _measure_lag(self) -> None:
        """Return early if so many tasks end that the lag no longer matters."""
        loop = asyncio.get_running_loop()
        due = loop.time() + _TIMER_S
        with suppress(TimeoutError):
            async with asyncio.timeout_at(due):
                await self._claims.wait_for_room(self._active_limit)
        # A peak fades over a few measurements, since even a busy loop is on time now and then.
        self._lag_s = max(loop.time() - due, self._lag_s / 2)
