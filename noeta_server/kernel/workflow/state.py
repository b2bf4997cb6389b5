"""What a workflow run's log folds to: the calls that it made, and the order in which things happened."""

import enum
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_server.kernel.task.approvals import Approval
from noeta_server.kernel.task.effects import Progress
from noeta_server.kernel.task.state import TaskState
from noeta_server.kernel.workflow.waves import Standing, Wave, WaveTasks

# The kind of a call, its name, and a digest of its input. A replay matches calls by this.
Key = tuple[str, str, str]
# Later messages to a run arrive as signals of this name.
MESSAGE_SIGNAL = "message"
# The kind of the notices that `ctx.notify` writes.
NOTICE_KIND = "workflow"


class Mark(enum.IntEnum):
    """What happened at one point of a run's timeline."""

    OPENED = 0
    FINISHED = 1
    # A person chose to give this call's result to a call with other arguments.
    REUSED = 2
    CANCELLED = 3


class UnknownOutcome(msgspec.Struct):
    """The newest start of a step was cut short."""

    result: pb.StepFinished
    # The seq of that result, and its log if that is a fork's source.
    seq: int
    origin: str = ""
    resolution: pb.Resolved = msgspec.field(default_factory=pb.Resolved)
    # The run is a retry that has reopened the step, so a resolution decides what becomes of it.
    retrying: bool = False


class RecordedCall(Progress):
    number: int
    key: Key
    # The record that opened it, the seq of that record, and its log if that is a fork's source.
    record: pb.WorkflowRecord
    seq: int
    origin: str = ""
    # Where its result stands in the timeline.
    finished_at: int | None = None
    # The code no longer makes this call, so it does not stand in the way of one with other arguments.
    void: bool = False
    # It cannot even be given to a replay that makes it again.
    discarded: bool = False
    # The digest of the call that a person chose to reuse it for.
    reused_for: str = ""
    # These hold the result, by the kind of call. A signal's is None if it timed out.
    step: pb.StepFinished | None = None
    signal_json: str | None = None
    approval: Approval | None = None
    wave: Wave | None = None
    unknown: UnknownOutcome | None = None

    @property
    def kind(self) -> str:
        return self.key[0]

    @property
    def opened(self) -> Any:
        return getattr(self.record, self.record.WhichOneof("kind") or "")

    @property
    def deadline(self) -> float | None:
        """When a sleep ends, or a signal, an approval or a wave stops waiting."""
        opened = self.opened
        if self.kind == "sleep":
            return float(opened.until)
        return opened.deadline if self.kind != "step" and opened.HasField("deadline") else None


class Signal(msgspec.Struct, array_like=True):
    at: float
    data_json: str


class RunState(TaskState):
    input: str | None = None
    # The newest InputDecoded. Records have no call numbers until there is one.
    decoded: pb.InputDecoded | None = None
    # Each call is at the index one below its number.
    calls: list[RecordedCall] = []
    # What a replay goes through, in order: each is a mark and the number of its call.
    timeline: list[tuple[Mark, int]] = []
    # The places in the timeline of the newest opening, of the cancel, and of the newest wait.
    opened_at: int = -1
    cancelled_at: int | None = None
    parked_at: int = 0
    tasks: WaveTasks = msgspec.field(default_factory=WaveTasks)
    # The calls whose waves have an attempt that has ended and is not yet taken in, as an ordered set.
    waves_with_news: dict[int, None] = {}
    # Signals that no call has taken, by name.
    signals: dict[str, list[Signal]] = {}
    # The number of the call that made each request, until it has an answer.
    requests: dict[str, int] = {}
    notices: int = 0
    # How long the timeline was at each notice.
    notice_places: list[int] = []
    # How the run that this one goes on from failed, until this one has started.
    failure: pb.RunFailure | None = None
    # For each name, how many new steps a person has allowed despite a conflict.
    reruns: dict[str, int] = {}
    # A runner has begun this run, or one that it goes on from.
    started: bool = False
    # How often each version has differed from the log after the same number of calls.
    divergences: dict[str, int] = {}
    invalidations: int = 0
    # For records with no numbers: the calls that stand, in order.
    sequence: list[int] = []

    def snapshot_cost(self) -> int:
        return len(self.calls) + len(self.tasks.by_id)

    def call(self, number: int) -> RecordedCall:
        return self.calls[number - 1]

    def mark(self, mark: Mark, number: int = 0) -> int:
        self.timeline.append((mark, number))
        return len(self.timeline) - 1

    def open(self, record: pb.WorkflowRecord, key: Key) -> RecordedCall:
        call = RecordedCall(len(self.calls) + 1, key, record, self.seq)
        self.calls.append(call)
        self.opened_at = self.mark(Mark.OPENED, call.number)
        return call

    def finish(self, call: RecordedCall) -> None:
        call.finished_at = self.mark(Mark.FINISHED, call.number)

    def void(self, call: RecordedCall, standing: Standing = Standing.UNCHECKED) -> None:
        """A wave is taken apart, so that a new plan can adopt its tasks one by one."""
        if call.wave is not None and not call.discarded:
            self.tasks.set_aside(call.wave, standing)
            self.waves_with_news.pop(call.number, None)
            call.discarded = True
        call.void = True
        self.invalidations += 1

    def withdraw(self, call: RecordedCall) -> None:
        """An open request is about to be closed, and its denial is nobody's answer."""
        if call.approval is not None and call.approval.item is None:
            call.discarded = True
            self.requests.pop(call.approval.request_id, None)


def key_of(opened: Any) -> Key:
    match opened:
        case pb.StepStarted():
            return ("step", "", opened.step_key) if opened.step_key else ("step", opened.name, opened.digest)
        case pb.SideEffectRecorded():
            return opened.name, "", ""
        case pb.SleepStarted():
            return "sleep", "", repr(opened.seconds)
        case pb.SignalAwaited():
            return "signal", opened.name, ""
        case pb.ApprovalAsked():
            return "approval", opened.prompt, opened.input_json
        case _:
            return "wave", opened.name, opened.digest


def divergence(version: str, calls_made: int) -> str:
    """A key of `RunState.divergences`."""
    return f"{calls_made} {version}"
