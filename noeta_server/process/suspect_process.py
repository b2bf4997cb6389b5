"""The child process that runs a group of suspect tasks for a runner; see suspects.py."""

import asyncio
import os
import threading
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from noeta_client import v1 as pb
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.task.events import is_result
from noeta_server.programs.loading import load_programs
from noeta_server.runner.claims import open_claims
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.stops import NeedsOwnProcess
from noeta_server.runner.suspects import PIPE_VARIABLE, Job
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.workflow import Workflow


class _AloneLog(ClaimedLog[Any]):
    """Stops at the task's first new result, which shows that the task does not kill its runner."""

    def stage(self, results: Iterable[pb.Event]) -> None:
        results = list(results)
        super().stage(results)
        self.draining = self.draining or any(map(is_result, results))


class _GroupedLog(_AloneLog):
    def before_unsafe_effect(self) -> None:
        raise NeedsOwnProcess


class SuspectProcess:
    def __init__(self) -> None:
        descriptor = int(os.environ.pop(PIPE_VARIABLE))
        os.set_inheritable(descriptor, False)
        self._pipe: Connection = Connection(descriptor)
        self._job: Job = self._pipe.recv()
        threading.Thread(target=self._exit_with_the_runner, daemon=True).start()
        # If memory runs out, Linux should end this process and not the runner.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")

    def _exit_with_the_runner(self) -> None:
        self._pipe.poll(None)
        os._exit(1)

    async def run(self, agents: Iterable[Agent | Workflow], stopping: asyncio.Event) -> None:
        job = self._job
        async with AsyncExitStack() as stack:
            log_type = _AloneLog if len(job.tasks) == 1 else _GroupedLog
            load = partial(load_programs, list(agents))
            claims = await open_claims(stack, load, job.settings, job.target, job.identity, log_type)
            claims.link.set_clock(job.now)
            self._pipe.send("ready")
            for claimed in job.tasks:
                claims.start(claimed)

            async def drain_when_asked() -> None:
                await stopping.wait()
                claims.drain()

            beside = [asyncio.create_task(each) for each in (*claims.background(), drain_when_asked())]
            stack.push_async_callback(cancel_and_wait, beside)
            await claims.wait_for_room(1)
