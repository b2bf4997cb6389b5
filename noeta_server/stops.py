"""Why a runner breaks off what it is doing for a task, be that an agent or a workflow."""

import asyncio


class Interrupted(Exception):
    """A cancel cut an effect short. The next commit fetches it."""


class CannotRun(Exception):
    """Another runner may be able to run the task. Whatever is staged is dropped."""


def is_failure(error: BaseException) -> bool:
    """Whether users' code failed, rather than was stopped.

    Left alone, its SystemExit would end the runner, and a CancelledError of its own would drop the task.
    """
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return not (task and task.cancelling())
    return isinstance(error, Exception | SystemExit)
