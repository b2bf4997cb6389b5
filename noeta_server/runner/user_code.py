"""Calling users' code so that nothing that it raises, or does to its asyncio task, reaches the runner."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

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


async def run(function: Callable[_P, Awaitable[_T]], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Call a function and await what it returns. Raises Failed, or CancelledError if the caller is cancelled.

    The work gets a task of its own. A TaskGroup or a timeout works by cancelling the current task, and some
    versions of Python leave that request standing, where the runner would take it for its own.
    """
    loop = asyncio.get_running_loop()
    outcome: list[tuple[Any, BaseException | None]] = []
    finished: asyncio.Future[None] = loop.create_future()

    async def capture() -> None:
        try:
            outcome.append((await function(*args, **kwargs), None))
        except BaseException as error:
            outcome.append((None, error))
        if not finished.done():
            finished.set_result(None)

    task = loop.create_task(capture())
    try:
        await finished
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.wait([task], timeout=_CLEAN_UP_S)
        # A result that came just as the work was cancelled is still its result.
        if not outcome or outcome[0][1] is not None:
            raise
    value: _T
    value, error = outcome.pop()
    if error is not None:
        raise Failed(error) from error
    return value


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
