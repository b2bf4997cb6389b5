"""Threads for blocking tool code.

The standard executor has a fixed size and is joined at exit, so tools that hang would starve the others
and keep the process alive. Here threads are daemons, and a job waits for one only while the system refuses
to start another.
"""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 60
_REFUSED_WAIT_S = 0.1

_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
# Counts the waiting threads that no job has been promised to.
_idle = threading.Semaphore(0)


async def in_thread(function: Callable[[], T]) -> T:
    """Call `function` in a thread, with the caller's context variables.

    Cancelling returns at once. The thread cannot be stopped, so it runs on and its result is dropped.
    """
    loop = asyncio.get_running_loop()
    # The error travels as a value because a future refuses to hold StopIteration.
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()
    context = contextvars.copy_context()

    def settle(value: Any, error: BaseException | None) -> None:
        if not outcome.cancelled():
            outcome.set_result((value, error))

    def job() -> None:
        value, error = None, None
        try:
            value = context.run(function)
        except BaseException as raised:
            error = raised
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(settle, value, error)

    while not _idle.acquire(blocking=False):
        try:
            threading.Thread(target=_work, name="noeta-tool", daemon=True).start()
            break
        except RuntimeError:
            await asyncio.sleep(_REFUSED_WAIT_S)
    _jobs.put(job)
    value: T
    value, error = await outcome
    if error is not None:
        raise error
    return value


def _work() -> None:
    while True:
        try:
            _jobs.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            if _idle.acquire(blocking=False):
                return
        else:
            _idle.release()
