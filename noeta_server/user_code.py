"""Calling users' code so that nothing that it raises, or does to its asyncio task, reaches the runner."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from noeta_client.contract.text import clean

_T = TypeVar("_T")
_P = ParamSpec("_P")

# How long cancelled code may spend cleaning up. After that it is left to run on, as a thread would be.
_CLEAN_UP_S = 5.0
_ERRORS_SHOWN = 10


class Failed(Exception):
    """Users' code raised `error`, which may be any BaseException. The text of this one is safe to use."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(describe(error))
        self.error = error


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


def describe(error: BaseException) -> str:
    """The error's type and text. A group, such as a TaskGroup raises, is described by what is in it."""
    errors = list(leaves(error))
    texts = [f"{type(each).__name__}: {message_of(each)}" for each in errors[:_ERRORS_SHOWN]]
    if len(errors) > _ERRORS_SHOWN:
        texts.append(f"and {len(errors) - _ERRORS_SHOWN} more")
    return "; ".join(texts)


def message_of(error: BaseException) -> str:
    try:
        return clean(str.__str__(str(error)))
    except BaseException as fault:
        return f"(its __str__ raised {type(fault).__name__})"


def leaves(error: BaseException) -> Iterator[BaseException]:
    pending = [error]
    while pending:
        if isinstance(each := pending.pop(), BaseExceptionGroup):
            pending += reversed(each.exceptions)
        else:
            yield each
