"""Work that is bound to this process, and for which a waiting task keeps its claim."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING

from noeta_client.contract.text import clip
from noeta_server import user_code
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.task.events import ERROR_CHARS

if TYPE_CHECKING:
    from noeta_server.sdk.context import TaskView


class Jobs:
    def __init__(self, stirred: asyncio.Event) -> None:
        self._stirred = stirred
        self.running: dict[str, tuple[asyncio.Task[None], TaskView]] = {}

    @property
    def names(self) -> Collection[str]:
        return self.running.keys()

    def start(self, name: str, job: Callable[[TaskView], Awaitable[None]], view: TaskView) -> None:
        if name in self.running:
            raise ValueError(f"a job named {name!r} is already running")

        async def run() -> None:
            try:
                await user_code.run(job, view)
            except user_code.Failed as failure:
                view.notify(clip(f"The job {name} failed: {failure}", ERROR_CHARS), kind="job_failed")

        task = asyncio.create_task(run())
        task.add_done_callback(lambda _: self._stirred.set())
        self.running[name] = task, view

    def any_finished(self) -> bool:
        return any(task.done() for task, _ in self.running.values())

    def collect(self) -> list[TaskView]:
        """The views of the jobs that have finished, with what they recorded."""
        return [self.running.pop(name)[1] for name, (task, _) in list(self.running.items()) if task.done()]

    async def cancel(self) -> None:
        await cancel_and_wait(task for task, _ in self.running.values())
