"""The event loop that a workflow's own code runs on.

It has no clock and no I/O, so what runs on it depends only on the order in which it is given results.
asyncio's timers become durable sleeps. Anything else that would wait raises an error that names `ctx.step`.
"""

import asyncio
import itertools
import sys
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import Context
from types import FrameType
from typing import Any, NoReturn, TypeVarTuple

from noeta_server.telemetry.logs import discreet_logger

_Ts = TypeVarTuple("_Ts")
_log = discreet_logger(__name__)
# Code that is still not waiting after this many turns of the loop polls for something that cannot change.
_MOST_TURNS = 100_000
_CLOSING_ROUNDS = 10
_NOT_DURABLE = (
    "run_in_executor call_soon_threadsafe getaddrinfo getnameinfo create_connection create_server "
    "create_unix_connection create_unix_server create_datagram_endpoint connect_read_pipe connect_write_pipe "
    "subprocess_shell subprocess_exec add_reader add_writer sock_connect sock_recv sock_sendall sock_accept "
    "add_signal_handler run_until_complete run_forever"
)


class NotDurable(RuntimeError):
    """A workflow did something that a replay could not repeat."""


class _HashedByAge:
    """asyncio keeps futures in sets. Hashing them by age makes those sets iterate alike on every replay."""

    def __init__(self, number: int, *args: Any, **options: Any) -> None:
        self._number = number
        super().__init__(*args, **options)

    def __hash__(self) -> int:
        return self._number


class _Task(_HashedByAge, asyncio.Task[Any]):
    pass


class _Future(_HashedByAge, asyncio.Future[Any]):
    pass


def _given_to_as_completed(caller: FrameType | None) -> Collection[object]:
    """If a task is being made for `asyncio.as_completed`, return the awaitables that it was given.

    It puts them in a set before it makes their tasks, so they would start in another order on each replay.
    Its own frame is the only place that has them in order.
    """
    while caller is not None and caller.f_globals is vars(asyncio.tasks):
        if caller.f_code is asyncio.as_completed.__code__:
            given = caller.f_locals["fs"]
            if isinstance(given, set | frozenset) or not isinstance(given, Collection):
                raise NotDurable(
                    "in a workflow, asyncio.as_completed needs a list, so that its order is fixed"
                )
            return given
        caller = caller.f_back
    return ()


class WorkflowLoop(asyncio.AbstractEventLoop):
    def __init__(
        self,
        seed: int,
        sleep: Callable[[float], "asyncio.Future[Any]"],
        on_task: Callable[["asyncio.Task[Any]"], None],
    ) -> None:
        """`sleep` starts a durable sleep, and `on_task` is called with each new task.

        Tasks are numbered from `seed`, which must be the same on every replay of a run. It should differ
        between runs, or their tasks would collide in asyncio's own set of all tasks.
        """
        self._sleep, self._on_task = sleep, on_task
        self._numbers = itertools.count(seed)
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: dict[int, asyncio.Future[Any]] = {}
        # Tasks that were made before `as_completed` asked for them, by the id of their coroutine.
        self._made_early: dict[int, _Task] = {}
        self._time = 0.0
        self._running = self._closed = False
        # The tasks that have not finished, oldest first.
        self.tasks: dict[asyncio.Task[Any], None] = {}

    def run(self, work: Callable[[], None]) -> None:
        """asyncio lets only one task run at a time, so the caller's task is set aside meanwhile."""
        outer = asyncio.get_running_loop()
        if caller := asyncio.current_task(outer):
            asyncio._leave_task(outer, caller)
        asyncio._set_running_loop(self)
        self._running = True
        try:
            work()
        finally:
            self._running = False
            asyncio._set_running_loop(outer)
            if caller:
                asyncio._enter_task(outer, caller)

    def run_ready(self) -> None:
        """Run until every task is waiting."""
        ready = self._ready
        for _ in range(_MOST_TURNS):
            if not ready:
                return
            for _ in range(len(ready)):
                if not (handle := ready.popleft()).cancelled():
                    # A task that raises one of these has it as its exception, which is all that is needed.
                    try:  # noqa: SIM105
                        handle._run()
                    except (SystemExit, KeyboardInterrupt):
                        pass
        ready.clear()
        raise NotDurable("the workflow spins on asyncio.sleep(0); wait with ctx.sleep or ctx.signal")

    def cancel_tasks(self) -> None:
        for task in list(self.tasks):
            task.cancel()

    def close(self) -> None:
        """Unwind the tasks, so that none is left for the collector. If there are any, it calls `run`."""
        self._closed = True
        if self.tasks:
            self.run(self._unwind)
        # This refers to the replay, which would otherwise keep the run's state until a full collection.
        del self._sleep

    def _unwind(self) -> None:
        with suppress(NotDurable):
            for _ in range(_CLOSING_ROUNDS):
                self.cancel_tasks()
                self.run_ready()

    def call_soon(
        self, callback: Callable[[*_Ts], object], *args: *_Ts, context: Context | None = None
    ) -> Any:
        if not (self._running or self._closed):
            raise NotDurable("a step cannot use the workflow's own events, queues or futures; return a value")
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(
        self, delay: float, callback: Callable[[*_Ts], object], *args: *_Ts, context: Context | None = None
    ) -> Any:
        return self.call_at(self._time + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Callable[[*_Ts], object], *args: *_Ts, context: Context | None = None
    ) -> Any:
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def fire(slept: "asyncio.Future[Any]") -> None:
            self._timers.pop(id(handle), None)
            if not (slept.cancelled() or handle.cancelled()):
                self._time = max(self._time, when)
                handle._run()

        if when < float("inf"):
            self._timers[id(handle)] = slept = self._sleep(round(when - self._time, 6))
            slept.add_done_callback(fire)
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if (slept := self._timers.pop(id(handle), None)) and (self._running or self._closed):
            slept.cancel()

    def time(self) -> float:
        """It moves only when a timer fires. `ctx.now` gives the real time."""
        return self._time

    def create_future(self) -> "asyncio.Future[Any]":
        return _Future(next(self._numbers), loop=self)

    def create_task(
        self, coro: Any, *, name: str | None = None, context: Context | None = None, **_: Any
    ) -> Any:
        if not self._made_early and coro in (given := _given_to_as_completed(sys._getframe(1))):
            for each in filter(asyncio.iscoroutine, given):
                self._made_early[id(each)] = self._made_early.get(id(each)) or self._new_task(each)
        return self._made_early.pop(id(coro), None) or self._new_task(coro, name=name, context=context)

    def _new_task(self, coroutine: object, **options: Any) -> _Task:
        task = _Task(next(self._numbers), coroutine, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        self._on_task(task)
        return task

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return self._running

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._closed:
            _log.warning(
                "in a workflow: %s", context["message"].partition("(")[0], exc_info=context.get("exception")
            )


def _refusal(method: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotDurable(
            f"a workflow cannot wait for threads, sockets or processes ({method}); do that in ctx.step"
        )

    return refuse


for _method in _NOT_DURABLE.split():
    setattr(WorkflowLoop, _method, _refusal(_method))
