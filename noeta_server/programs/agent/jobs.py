"""Work that is bound to this process, and for which a waiting task keeps its claim."""

import asyncio
from collections.abc import Awaitable, Callable

from noeta_client.contract.text import clip
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.task.errors import Failed
from noeta_server.kernel.task.events import ERROR_CHARS, Results, notice
from noeta_server.runner import user_code


class Jobs:
    def __init__(self, changed: asyncio.Event) -> None:
        self._changed = changed
        self.running: dict[str, asyncio.Task[Results]] = {}

    def start(self, name: str, job: Callable[[], Awaitable[None]], recorded: Callable[[], Results]) -> None:
        if name in self.running:
            raise ValueError(f"a job named {name!r} is already running")

        async def run() -> Results:
            try:
                await user_code.run(job)
            except Failed as failure:
                results, text = recorded(), clip(f"The job {name} failed: {failure}", ERROR_CHARS)
                return Results([*results.events, notice(text, "job_failed")], results.posts)
            return recorded()

        task = self.running[name] = asyncio.create_task(run())
        task.add_done_callback(lambda _: self._changed.set())

    def any_finished(self) -> bool:
        return any(task.done() for task in self.running.values())

    def collect(self) -> list[Results]:
        """What the jobs that have finished recorded."""
        return [self.running.pop(name).result() for name, task in list(self.running.items()) if task.done()]

    async def cancel(self) -> None:
        await cancel_and_wait(self.running.values())
