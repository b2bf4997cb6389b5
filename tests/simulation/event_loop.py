"""An asyncio event loop on simulated time, so that the runner's own code can run in a simulated process."""

import asyncio
from collections import deque
from contextlib import contextmanager


class SimulatedLoop(asyncio.BaseEventLoop):
    def __init__(self, world, process, on_error):
        super().__init__()
        self._world, self._process = world, process
        self._due = deque()
        self.set_exception_handler(lambda _, context: on_error(context))
        world.closers.append(self._unwind)

    def time(self):
        return self._world.now

    def call_soon(self, callback, *args, context=None):
        self._schedule(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        self._world.after(max(when - self.time(), 0), lambda: self._schedule(handle))
        return handle

    def wait_for(self, coroutine):
        """A future of one of the world's own coroutines, which asyncio cannot await."""
        future = self.create_future()

        async def relay():
            try:
                result, settle = await coroutine, future.set_result
            except Exception as error:
                result, settle = error, future.set_exception
            if not future.cancelled():
                settle(result)

        self._world.spawn(relay(), self._process)
        self._world.closers.append(coroutine.close)
        return future

    def _schedule(self, handle):
        if not self._due:
            self._world.after(0, lambda: self._world.when_running(self._process, self._run_due))
        self._due.append(handle)

    @contextmanager
    def running(self):
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)

    def _run_due(self):
        with self.running():
            # A handle leaves the queue only after it has run, so that what it schedules joins this round.
            while self._due:
                if not self._due[0].cancelled():
                    self._due[0]._run()
                self._due.popleft()

    def _unwind(self):
        """End the tasks once the simulation is over, so that none is left for the collector."""
        self.set_exception_handler(lambda *_: None)
        self._run_due()
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self._run_due()
        self.close()
