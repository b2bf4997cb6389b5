"""The load of a deploy run: jobs that stop at approvals and signals, and go on only when they are told to."""

import asyncio
import itertools
import random
from collections.abc import Awaitable
from contextlib import suppress

from chaos.journal import Journal
from noeta_client import Client, NoetaError, RequestClosed, TaskEnded
from noeta_client import v1 as pb

_MOST_OPEN = 60
_POLL_S = 0.05


class Jobs:
    def __init__(self, client: Client, journal: Journal, seed: int) -> None:
        self._client, self._journal, self._random = client, journal, random.Random(seed)
        self._numbers = itertools.count()
        # The load leaves these tasks alone, so that they meet a deploy just as its check saw them.
        self.held: set[str] = set()
        # While this is false, only agents' tasks are created.
        self.starts_runs = True
        # The runs that have not yet been seen at their first wait.
        self._unstarted: set[str] = set()
        # It is taken for each move, so that whoever holds it knows that no post is on its way.
        self.moving = asyncio.Lock()

    async def open(self) -> dict[str, pb.Task]:
        tasks = await self._client.tasks(statuses=("ready", "running", "waiting"), limit=None)
        self._unstarted -= {task.id for task in tasks if task.status == pb.TASK_STATUS_WAITING}
        return {task.id: task for task in tasks}

    async def run(self, rate: float) -> None:
        """Until cancelled: `rate` times a second, start a job and move two others past their waits."""
        while True:
            async with self.moving:
                tasks = await self.open()
                free = [task for task in tasks.values() if is_parked(task) and task.id not in self.held]
                moves = [self._advance(task) for task in self._random.sample(free, min(2, len(free)))]
                await asyncio.gather(*moves, *([self._create()] if len(tasks) < _MOST_OPEN else []))
            await asyncio.sleep(1 / rate)

    async def stop_starting_runs(self, seconds: float) -> None:
        """Also wait, for at most so long, until each run has recorded its first call."""
        async with self.moving:
            self.starts_runs = False
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._unstarted:
                    await asyncio.sleep(_POLL_S)

    async def finish(self, seconds: float) -> None:
        """Move every job on until all have ended, for at most so long. This resumes no blocked task."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while tasks := await self.open():
                    await asyncio.gather(*map(self._advance, filter(is_parked, tasks.values())))
                    await asyncio.sleep(_POLL_S)

    async def wake(self, task: pb.Task) -> None:
        """Have a runner pick the task up, with a signal that it does not wait for."""
        await self._noting_errors(task.title, self._client.signal(task.id, "wake"))

    async def _create(self) -> None:
        agent = self._random.choice(("desk", "order")) if self.starts_runs else "desk"
        name = f"{agent}-{next(self._numbers)}"

        async def create() -> None:
            task_id = await self._client.create(agent, name, config={"one_shot": True})
            self._journal.add("create", task=task_id, name=name)
            if agent == "order":
                self._unstarted.add(task_id)

        await self._noting_errors(name, create())

    async def _advance(self, task: pb.Task) -> None:
        async def approve() -> None:
            for request in await self._client.pending(task.id):
                await self._client.answer(task.id, request.request_id, "allow")

        move = approve() if task.agent == "desk" else self._client.signal(task.id, "go")
        await self._noting_errors(task.title, move)

    async def _noting_errors(self, name: str, call: Awaitable[object]) -> None:
        try:
            # The task may have moved on since it was listed.
            with suppress(TaskEnded, RequestClosed):
                await call
        except NoetaError as error:
            self._journal.add("error", name=name, error=repr(error))


def is_parked(task: pb.Task) -> bool:
    return task.status == pb.TASK_STATUS_WAITING and not task.unread and not task.HasField("blocked")
