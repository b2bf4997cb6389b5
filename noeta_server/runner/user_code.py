"""Calling users' code so that nothing that it raises, or does to its asyncio task, reaches the runner."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, ParamSpec, TypeVar

from noeta_server.kernel.task.errors import Failed

_T = TypeVar("_T")
_P = ParamSpec("_P")

# How long cancelled code may spend cleaning up. After that it is left to run on, as a thread would be.
_CLEAN_UP_S = 5.0


def call(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Call a function that does not wait. Raises only Failed."""
    try:
        return function(*args, **kwargs)
    except BaseException as error:
        raise Failed(error) from error


def run(function: Callable[[], Awaitable[_T]]) -> Coroutine[Any, Any, _T]:
    """Call a function and await what it returns. It raises as `Work.result` does."""
    return Work(function).result()


class Work(Generic[_T]):
    """A function that waits, run in a task of its own.

    A TaskGroup or a timeout works by cancelling the current task, and some versions of Python leave that
    request standing, where the runner would take it for its own.
    """

    __slots__ = ("_error", "_function", "_on_end", "_task", "has_returned", "value")
    # Set once it `has_returned`.
    value: _T

    def __init__(self, function: Callable[[], Awaitable[_T]]) -> None:
        self._function = function
        self._task: asyncio.Task[None] | None = None
        self._error: BaseException | None = None
        self.has_returned = False

    def start(self, loop: asyncio.AbstractEventLoop, on_end: Callable[[], None]) -> None:
        """Start it with nobody waiting. `on_end` is called in its task, unless `result` is awaited first."""
        self._on_end: Callable[[], None] | None = on_end
        self._task = loop.create_task(self._capture())

    async def result(self) -> _T:
        """Start it if need be, and wait. Raises Failed, or CancelledError if the caller is cancelled."""
        if not self.has_returned and self._error is None:
            loop = asyncio.get_running_loop()
            ended: asyncio.Future[None] = loop.create_future()
            self._on_end = lambda: None if ended.done() else ended.set_result(None)
            self._task = self._task or loop.create_task(self._capture())
            try:
                await ended
            except asyncio.CancelledError:
                self.cancel()
                await self.wait_for_clean_up()
                # A result that came just as the work was cancelled is still its result.
                if not self.has_returned:
                    raise
        if (error := self._error) is not None:
            self._error = None
            raise Failed(error) from error
        return self.value

    def cancel(self) -> None:
        self._on_end = None
        if self._task is not None:
            self._task.cancel()

    async def wait_for_clean_up(self) -> None:
        if self._task is not None:
            await asyncio.wait([self._task], timeout=_CLEAN_UP_S)

    async def _capture(self) -> None:
        try:
            self.value = await self._function()
            self.has_returned = True
        except BaseException as error:
            self._error = error
        if (on_end := self._on_end) is not None:
            self._on_end = None
            on_end()


async def run_here(function: Callable[[], Awaitable[_T]]) -> _T:
    """As `run`, without the cost of a task. It is for work whose every wait is in Noeta's own code."""
    try:
        return await function()
    except GeneratorExit:
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling():
            raise
        raise Failed(error) from error
