"""A workflow function in flight. It stops at each call on its context until the runner replies."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from noeta_server.programs.workflow.run import Command, Reply
from noeta_server.sdk.workflow.context import WorkflowContext
from noeta_server.sdk.workflow.definition import Workflow

_ONE_AT_A_TIME = (
    "ctx calls must be awaited one at a time by the workflow itself, not in a step, gather, task or timeout; "
    "use ctx.wave to do things side by side"
)


class Coroutine:
    def __init__(
        self,
        workflow: Workflow,
        task_id: str,
        text: str,
        invalidations: int,
        wake: Callable[[], Awaitable[None]],
    ) -> None:
        self._wake = wake
        # The journal's count when this one's replay last agreed with it.
        self.invalidations = invalidations
        # How many of its calls have been replied to.
        self.position = 0
        self._command: Command | None = None
        self._reply: asyncio.Future[Reply] | None = None
        self._end: Reply | None = None
        self._stirred = asyncio.Event()
        self._task = asyncio.create_task(self._main(workflow, WorkflowContext(task_id, self._call), text))

    async def next(self) -> Command | Reply:
        """The call that it has stopped at, or else how it ended."""
        while (step := self._end or self._command) is None:
            self._stirred.clear()
            await self._stirred.wait()
        return step

    def reply(self, reply: Reply) -> None:
        self._command = None
        self.position += 1
        if self._reply is not None and not self._reply.done():
            self._reply.set_result(reply)

    def close(self) -> None:
        self._finish(Reply())
        self._task.cancel()

    def _finish(self, end: Reply) -> None:
        self._end = self._end or end
        self._stirred.set()

    async def _main(self, workflow: Workflow, context: WorkflowContext, text: str) -> None:
        try:
            self._finish(Reply(await workflow.run(context, text)))
        except Exception as error:
            self._finish(Reply(error=error))
        except BaseException as error:
            self._finish(Reply(error=RuntimeError(f"the workflow raised {type(error).__name__}")))

    async def _call(self, command: Command) -> Any:
        if self._end is not None:
            raise asyncio.CancelledError
        try:
            if asyncio.current_task() is not self._task:
                raise asyncio.CancelledError
            self._command, self._reply = command, asyncio.get_running_loop().create_future()
            self._stirred.set()
            reply = await self._reply
        except asyncio.CancelledError:
            # Whatever the workflow makes of this, a replay could not repeat it. So the run ends here.
            if self._end is None:
                self._finish(Reply(error=RuntimeError(_ONE_AT_A_TIME)))
                await self._wake()  # It may be parked, with no runner looking.
            raise
        if reply.error is not None:
            raise reply.error
        return reply.value
