"""A workflow's function in flight, taken through its run's timeline.

The timeline says in what order calls were opened and got their results. The replay gives the function one
result at a time, and lets it run until it is waiting again. A live run works the same way, since it first
writes each result to the log. So a race has the same winner every time.
"""

import asyncio
import contextvars
import heapq
import sys
import zlib
from collections import deque
from typing import Any

from noeta_client import v1 as pb
from noeta_server.kernel.workflow.state import Key, Mark, RecordedCall, RunState
from noeta_server.kernel.workflow.unused import UnusedCalls
from noeta_server.programs.workflow.error_trail import ErrorTrail
from noeta_server.programs.workflow.event_loop import NotDurable, WorkflowLoop
from noeta_server.programs.workflow.pending import Outstanding, PendingCall
from noeta_server.programs.workflow.results import result_of
from noeta_server.runner.link import Link
from noeta_server.sdk.workflow import Workflow, WorkflowContext
from noeta_server.sdk.workflow.context import sleep_request
from noeta_server.sdk.workflow.requests import Request

_EVENT_BYTES = 2 * 1024
_OUTSIDE = "ctx can be used only by the workflow's own code, and not inside a step's function or a thread"


class Replay:
    def __init__(self, workflow: Workflow, state: RunState, deps: object) -> None:
        self._workflow, self._state, self.deps = workflow, state, deps
        self._real_loop = asyncio.get_running_loop()
        first_log = (state.calls[0].origin if state.calls else "") or state.task_id
        self.errors = ErrorTrail()
        seed = zlib.crc32(first_log.encode()) << 20
        self._loop = WorkflowLoop(seed, self._start_sleep, self.errors.task_started)  # type: ignore[abstract]
        self._unnumbered = bool(state.calls) and not state.calls[0].opened.call
        # The count when the log last agreed with this replay.
        self.invalidations = state.invalidations
        self._main: asyncio.Task[None] | None = None
        # The next mark of the timeline, and the mark whose result the function was last given.
        self._cursor = 0
        self._given_at = -1
        self.calls_made = 0
        self._just_made: list[PendingCall] = []
        # Calls that the log does not have, oldest first, and the same by key.
        self.new: dict[PendingCall, None] = {}
        self._new_by_key: dict[Key, deque[PendingCall]] = {}
        self.outstanding = Outstanding()
        self.unused = UnusedCalls()
        # The places and numbers of results that the cursor had passed before their calls were made.
        self._passed: list[tuple[int, int]] = []
        # Calls that a person chose to reuse, at a place in the timeline that came before they were made.
        self._to_reuse: dict[int, RecordedCall] = {}
        # Recorded calls that the function has stopped waiting for.
        self.abandoned: list[PendingCall] = []
        self.notices: list[pb.Event] = []
        self._notices_made = 0
        self._blob_wanted, self._blob_text = "", ""
        self._blob_bytes = 0
        # Set if the input is to be recorded.
        self.decoded: pb.InputDecoded | None = None
        # The function's answer or exception, once it has ended. Other tasks may still be cleaning up.
        self.outcome: str | BaseException | None = None
        # The tasks that were cancelled because the function ended, and that are still cleaning up.
        self._winding_down: set[asyncio.Task[Any]] = set()
        # The log's length when the last claim on this replay was given back.
        self.left_at = 0

    @property
    def size(self) -> int:
        return self._state.seq * _EVENT_BYTES + self._blob_bytes

    def close(self) -> None:
        if not self._loop.tasks:
            self._loop.close()
        elif not self._real_loop.is_closed():
            self._real_loop.call_soon(self._loop.close)

    @property
    def finished(self) -> bool:
        return self.outcome is not None and not (
            self._loop.tasks and (self.new or self.outstanding.by_number)
        )

    @property
    def is_behind(self) -> bool:
        """Whether an earlier execution got further than this one has."""
        state = self._state
        last = next((call for call in reversed(state.calls) if not call.void), None)
        unasked = last is not None and (last in self.unused or self._cursor <= state.opened_at)
        # The run has waited at a point that comes after the last result that this replay was given. This
        # replay differs from that one only if it goes on where that one waited.
        waited_later = state.parked_at > max(self._given_at, 0)
        return unasked or (waited_later and (self.finished or bool(self.new)))

    # The engine of the workflow's context.

    async def call(self, request: Request) -> Any:
        pending = self._make(request)
        try:
            return await pending.future
        except asyncio.CancelledError:
            self._abandon(pending)
            raise

    def notify(self, notice: pb.Event) -> None:
        self._check_inside()
        self._notices_made += 1
        if self._notices_made > self._state.notices + len(self.notices):
            self.notices.append(notice)

    def _start_sleep(self, seconds: float) -> "asyncio.Future[Any]":
        pending = self._make(sleep_request(seconds))
        pending.future.add_done_callback(lambda slept: self._abandon(pending) if slept.cancelled() else None)
        return pending.future

    def _make(self, request: Request) -> PendingCall:
        self._check_inside()
        keys = request.keys(self._unnumbered)
        pending = PendingCall(
            request, asyncio.Future(loop=self._loop), keys, self.calls_made, sys.exception()
        )
        self.calls_made += 1
        self.errors.call_made(pending)
        self._just_made.append(pending)
        return pending

    def _check_inside(self) -> None:
        if asyncio._get_running_loop() is not self._loop:
            raise NotDurable(_OUTSIDE)

    def _abandon(self, pending: PendingCall) -> None:
        self.new.pop(pending, None)
        if pending.recorded is not None and self.outstanding.remove(pending.recorded):
            self.abandoned.append(pending)

    # For the driver.

    async def advance(self, link: Link) -> None:
        """Take the function to the end of the timeline."""
        while self._main is None or self._passed or self.match_opened():
            try:
                self._loop.run(self._run)
            except NotDurable as error:
                self.outcome = error
                self._loop.tasks.clear()
            if not self._blob_wanted:
                return
            data = await link.get_blob(self._blob_wanted)
            self._blob_text = data.decode()
            self._blob_bytes += len(data)

    def match_opened(self) -> bool:
        """Pass the marks that only open calls, without running the function. Return if others follow."""
        timeline = self._state.timeline
        while self._cursor < len(timeline):
            mark, number = timeline[self._cursor]
            if mark is not Mark.OPENED:
                return True
            self._cursor += 1
            self._match(self._state.call(number))
        return False

    def _run(self) -> None:
        loop, self._blob_wanted = self._loop, ""
        if self._main is None:
            self._main = loop.create_task(self._function(), context=contextvars.copy_context())
        while True:
            loop.run_ready()
            if self._just_made:
                self._sort_calls()
            if self.outcome is None and self._main.done():
                self.outcome = asyncio.CancelledError()
            if self.outcome is not None and loop.tasks and not self._winding_down:
                self._cancel_others()
            elif self.finished or not self._give_next():
                break
        if self.outcome is None and not (self.new or self.outstanding.by_number):
            raise NotDurable(
                "the workflow waits for something that no ctx call will bring; use ctx.signal or ctx.step"
            )

    def _cancel_others(self) -> None:
        """As asyncio.run does when its main task ends. Tasks that their clean-up leaves behind are next."""
        self._winding_down.update(self._loop.tasks)
        for task in self._loop.tasks:
            task.add_done_callback(self._winding_down.discard)
        self._loop.cancel_tasks()

    async def _function(self) -> None:
        state = self._state
        try:
            earlier = state.decoded.input_json if state.decoded is not None else ""
            given, input_json = self._workflow.decode_input(state.input or "", earlier)
            if state.decoded is None or input_json != earlier:
                self.decoded = pb.InputDecoded(input_json=input_json)
            self.outcome = await self._workflow.run(WorkflowContext(state.task_id, self, state.scope), given)
        except BaseException as error:
            self.outcome = error
            self.errors.note(error)

    def _sort_calls(self) -> None:
        """Look in the log for each call that the function has just made."""
        made, self._just_made = self._just_made, []
        for pending in made:
            if pending.future.cancelled():
                continue
            if call := self.unused.take(pending.keys):
                self._bind(pending, call)
            else:
                self.new[pending] = None
                for key in pending.keys:
                    self._new_by_key.setdefault(key, deque()).append(pending)

    def _match(self, call: RecordedCall) -> None:
        if call.discarded:
            return
        waiting = self._new_by_key.get(call.key)
        while waiting:
            if (pending := waiting.popleft()) in self.new:
                self._bind(pending, call)
                return
        self.unused.add(call)

    def _bind(self, pending: PendingCall, call: RecordedCall) -> None:
        self.new.pop(pending, None)
        if not self.new:
            self._new_by_key.clear()
        pending.recorded = call
        self.errors.call_recorded(pending)
        self.outstanding.add(pending)
        if call.finished_at is not None and call.finished_at < self._cursor:
            heapq.heappush(self._passed, (call.finished_at, call.number))

    def _give_next(self) -> bool:
        """Deal with one thing that has happened. Return False if there is none, or if it needs a blob."""
        state = self._state
        if self._passed:
            if not self._give(state.call(self._passed[0][1])):
                return False
            heapq.heappop(self._passed)
        elif self.match_opened():
            mark, number = state.timeline[self._cursor]
            if mark is Mark.FINISHED:
                if (call := state.call(number)).finished_at == self._cursor and not self._give(call):
                    return False
            elif mark is Mark.REUSED:
                if not self._reuse(call := state.call(number)):
                    self._to_reuse[number] = call
            elif self._cursor == state.cancelled_at and self._main is not None:
                self._given_at = self._cursor
                # Code that raised short of the log's end is cleaning up already, and a cancel would stop it.
                if not (self.unused.standing and any(each.follows_own_error for each in self.new)):
                    self._main.cancel()
            self._cursor += 1
        elif reused := next(filter(self._reuse, self._to_reuse.values() if self.new else ()), None):
            del self._to_reuse[reused.number]
        else:
            return False
        return True

    def _give(self, call: RecordedCall) -> bool:
        if (pending := self.outstanding.by_number.get(call.number)) is None:
            return True
        if call.step is not None and call.step.blob_id:
            if not self._blob_text:
                self._blob_wanted = call.step.blob_id
                return False
            result, self._blob_text = self._blob_text, ""
        else:
            result = result_of(self._state, call, pending.request)
        self.outstanding.remove(call)
        self._given_at = call.finished_at or 0
        self.errors.result_given(call, result)
        if isinstance(result, Exception):
            pending.future.set_exception(result)
        else:
            pending.future.set_result(result)
        return True

    def _reuse(self, call: RecordedCall) -> bool:
        """Arguments that change on every replay are matched by their step's name or function instead."""
        start = call.opened
        alike = [
            pending
            for pending in (self.new if call in self.unused else ())
            if isinstance(asked := pending.request.opening, pb.StepStarted)
            and (asked.name == start.name or asked.function == start.function)
        ]
        if alike:
            self.unused.remove(call)
            self._bind(min(alike, key=lambda each: each.request.opening.digest != call.reused_for), call)
        return bool(alike)
