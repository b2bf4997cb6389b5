"""Running suspect tasks in child processes, so that one that kills its process leaves the runner standing.

The runner keeps their leases. A child takes each of its tasks as far as one new result, which clears the
task, and gives it back. If the child dies, each task that it still had gets a process to itself next time.
"""

import asyncio
import logging
import os
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe

from noeta_client import v1 as pb
from noeta_client.connection import Target
from noeta_server.runner.claims import Claims
from noeta_server.runner.settings import RunnerSettings
from noeta_server.threads import in_thread

_log = logging.getLogger(__name__)
# Each child loads the whole app, so there are few of them.
_CHILDREN = 4
_GROUP_TASKS = 64
# The variable that gives a child the descriptor of its pipe.
PIPE_VARIABLE = "NOETA_SUSPECTS_PIPE"


@dataclass
class Job:
    """What a child is sent. It replies once it has loaded the app."""

    target: Target
    identity: pb.RunnerIdentity
    settings: RunnerSettings
    tasks: Sequence[pb.ClaimedTask]
    now: float


class Suspects:
    def __init__(self, claims: Claims, job: Callable[[Sequence[pb.ClaimedTask]], Job]) -> None:
        self._claims, self._job = claims, job
        self._places = asyncio.Semaphore(_CHILDREN)
        self._children: set[subprocess.Popen[bytes]] = set()

    def start(self, tasks: Iterable[pb.ClaimedTask]) -> None:
        groups: list[list[pb.ClaimedTask]] = []
        shared: list[pb.ClaimedTask] = []
        for claimed in tasks:
            if claimed.isolation == pb.ISOLATION_GROUP:
                shared.append(claimed)
            else:
                groups.append([claimed])
        groups += [shared[start : start + _GROUP_TASKS] for start in range(0, len(shared), _GROUP_TASKS)]
        for group in groups:
            self._claims.hold_for(self._run(group), group)

    def drain(self) -> None:
        for child in self._children:
            child.terminate()

    async def _run(self, group: Sequence[pb.ClaimedTask]) -> None:
        claims = self._claims
        async with self._places:
            ran = not claims.draining and await self._run_child(self._job(group))
        if ran:
            # The store ignores those that the child has given back.
            await claims.release(
                (pb.Lease(task_id=each.task_id, epoch=each.epoch) for each in group), isolate=True
            )
            return
        if not claims.draining:
            _log.error("a process for suspect tasks could not start, so they run in the runner's own")
        for claimed in group:
            if claims.holds_elsewhere(claimed):
                claims.start(claimed)

    async def _run_child(self, job: Job) -> bool:
        """Wait for the child to end, and return whether it got as far as its tasks."""
        pipe, theirs = Pipe()
        with pipe, suppress(OSError, EOFError):
            with theirs:
                child = subprocess.Popen(
                    job.settings.suspects_command,
                    env={**os.environ, PIPE_VARIABLE: str(theirs.fileno())},
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            self._children.add(child)
            try:
                await in_thread(lambda: pipe.send(job))
                await in_thread(pipe.recv)
                if code := await in_thread(child.wait):
                    names = ", ".join(claimed.task_id for claimed in job.tasks)
                    _log.warning("the process of these suspect tasks died with status %d: %s", code, names)
                return True
            finally:
                self._children.discard(child)
                child.kill()
                child.wait()
        return False
