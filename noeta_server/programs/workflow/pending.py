"""The calls that a workflow is waiting on, arranged by what each of them needs next."""

import asyncio
import heapq
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from noeta_server.kernel.task.errors import leaves
from noeta_server.kernel.workflow.state import Key, RecordedCall
from noeta_server.sdk.workflow.requests import ContinueAsNew, Request
from noeta_server.sdk.workflow.results import NeedsHuman, StepFailed, TaskFailed, WaveFailed

# What ctx calls raise. Any other exception comes from the workflow's own code.
_FROM_CALLS = (
    NeedsHuman,
    StepFailed,
    TaskFailed,
    WaveFailed,
    TimeoutError,
    asyncio.CancelledError,
    ContinueAsNew,
)


@dataclass(eq=False, slots=True)
class PendingCall:
    request: Request
    future: "asyncio.Future[Any]"
    keys: list[Key]
    # How many calls the replay had made before it.
    ordinal: int
    # The exception that the workflow was handling when it made the call.
    handling: BaseException | None
    # Its place in the log, once it has one.
    recorded: RecordedCall | None = None
    # A Waiting event has shown its approval to the store.
    listed: bool = False

    @property
    def call(self) -> RecordedCall:
        assert self.recorded is not None
        return self.recorded

    @property
    def follows_own_error(self) -> bool:
        """Whether the workflow made this call while handling an error that its own code raised."""
        error = self.handling
        return error is not None and not all(isinstance(each, _FROM_CALLS) for each in leaves(error))


_ByNumber = OrderedDict[int, PendingCall]


class Outstanding:
    """The pending calls that the log has, and that have not been given a result."""

    def __init__(self) -> None:
        self.by_number: dict[int, PendingCall] = {}
        # Steps that no runner is running, and waves that may have tasks to record or to dispatch.
        self.idle_steps: _ByNumber = OrderedDict()
        self.waves_to_feed: _ByNumber = OrderedDict()
        self.waves: _ByNumber = OrderedDict()
        self.approvals: _ByNumber = OrderedDict()
        self.signals: dict[str, _ByNumber] = {}
        # Times and call numbers. A call that is no longer outstanding is skipped when it reaches the top.
        self._deadlines: list[tuple[float, int]] = []

    def add(self, pending: PendingCall) -> None:
        call = pending.call
        self.by_number[call.number] = pending
        if call.finished_at is not None:
            return
        if call.kind == "step":
            self.idle_steps[call.number] = pending
            return
        if call.kind == "wave":
            self.waves[call.number] = self.waves_to_feed[call.number] = pending
        elif call.kind == "approval":
            self.approvals[call.number] = pending
        elif call.kind == "signal":
            self.signals.setdefault(call.key[1], OrderedDict())[call.number] = pending
        if (deadline := call.deadline) is not None:
            self.set_deadline(pending, deadline)

    def remove(self, call: RecordedCall) -> PendingCall | None:
        number = call.number
        if call.kind == "step":
            self.idle_steps.pop(number, None)
        elif call.kind != "signal":
            for group in (self.waves_to_feed, self.waves, self.approvals):
                group.pop(number, None)
        elif waiting := self.signals.get(call.key[1]):
            waiting.pop(number, None)
            if not waiting:
                del self.signals[call.key[1]]
        return self.by_number.pop(number, None)

    def set_deadline(self, pending: PendingCall, at: float) -> None:
        heapq.heappush(self._deadlines, (at, pending.call.number))

    def next_deadline(self) -> tuple[float, PendingCall] | None:
        while self._deadlines:
            at, number = self._deadlines[0]
            if pending := self.by_number.get(number):
                return at, pending
            heapq.heappop(self._deadlines)
        return None

    def pop_deadline(self) -> None:
        heapq.heappop(self._deadlines)
