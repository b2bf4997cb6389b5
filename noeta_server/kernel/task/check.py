"""The rules that every log keeps, whoever wrote it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.extensions import FRAMEWORK_EXTENSION
from noeta_client.contract.reasons import failure_reason


class Violation(NamedTuple):
    seq: int
    # A stable name, such as "gap".
    rule: str
    detail: str


class _Opened(msgspec.Struct):
    """It has a name if the framework made the call, and no reply did."""

    call_id: str
    name: str = ""


# A rule and a detail.
_Broken = Iterator[tuple[str, str]]


def check_log(log: Iterable[pb.Recorded]) -> list[Violation]:
    """Check one task's own log. A fork's needs nothing from its source."""
    checker = LogChecker()
    return [violation for recorded in log for violation in checker.feed(recorded)]


class LogChecker:
    """Takes a log one event at a time, and keeps nothing of it but counters and call ids."""

    def __init__(self) -> None:
        self._seq = self._taken = 0
        self._ended = False
        # The model calls that have had no reply.
        self._called = 0
        # Another framework's loop may have several model calls, and their tool calls, open at once.
        self._framework = False
        # Until its first reply, a fork may close calls that its own log does not show.
        self._inherits = False
        self._open: set[str] = set()
        self._finished: set[str] = set()

    def feed(self, recorded: pb.Recorded) -> list[Violation]:
        """The rules that this event breaks. Checking can go on after it."""
        broken = [*self._place(recorded), *self._content(recorded.event)]
        self._seq = recorded.seq
        return [Violation(recorded.seq, rule, detail) for rule, detail in broken]

    def _place(self, recorded: pb.Recorded) -> _Broken:
        if recorded.seq != self._seq + 1:
            yield "gap", f"event {recorded.seq} follows event {self._seq}"
        if recorded.event.HasField("task_created") != (self._seq == 0):
            yield "created_first", "TaskCreated must be the first event, and only the first"
        if self._ended:
            yield "after_end", "an event follows TaskEnded"

    def _content(self, event: pb.Event) -> _Broken:
        match event.WhichOneof("type"):
            case "task_created":
                self._inherits = bool(event.task_created.history_from)
            case "input_taken":
                yield from self._take(event.input_taken)
            case "model_called":
                self._called += 1
            case "extension_recorded" if event.extension_recorded.plugin.extension == FRAMEWORK_EXTENSION:
                yield from self._framework_record(event.extension_recorded.plugin)
            case "model_replied":
                yield from self._reply(event.model_replied.response.message)
            case "tool_started":
                yield from self._start(event.tool_started.call.id)
            case "tool_finished":
                yield from self._finish(event.tool_finished.result.call_id)
            case "task_ended":
                self._ended = True
                ended = event.task_ended
                # A runner that cannot read a log does not know which calls are open, so it closes none.
                if failure_reason(ended.status, ended.error) != "unreadable_log":
                    yield from self._unfinished("the task ends")
            case None:
                yield "unknown_event", "the event is of a type that this release does not know"

    def _take(self, taken: pb.InputTaken) -> _Broken:
        seqs, first = [item.seq for item in taken.items], self._taken + 1
        if not seqs or seqs != [*range(first, first + len(seqs))] or taken.through != seqs[-1]:
            yield "inbox_order", f"inbox items must be taken once each and in order, from item {first}"
        self._taken = max(self._taken, taken.through)

    def _reply(self, message: pb.Message) -> _Broken:
        if not self._called:
            yield "reply_without_call", "a reply follows no ModelCalled"
        if self._framework:
            self._called = max(self._called - 1, 0)
        else:
            self._called, self._inherits = 0, False
            yield from self._unfinished("the model replies")
        for block in message.content:
            if block.HasField("tool_use"):
                call_id = block.tool_use.id
                if call_id in self._open or call_id in self._finished:
                    yield "call_id_reused", f"call {call_id!r} has the id of an earlier call"
                self._finished.discard(call_id)
                self._open.add(call_id)

    def _framework_record(self, record: pb.PluginRecord) -> _Broken:
        self._framework = True
        if record.kind == "answered":
            self._inherits = False
            yield from self._unfinished("the framework answers")
        elif record.kind == "opened":
            try:
                opened = msgspec.json.decode(record.data_json, type=_Opened)
            except msgspec.DecodeError:
                yield "unknown_call", "a framework's record opens a call that it does not name"
            else:
                if opened.name:
                    self._open.add(opened.call_id)

    def _start(self, call_id: str) -> _Broken:
        if call_id in self._finished:
            yield "start_after_result", f"call {call_id!r} starts after its result"
        elif call_id not in self._open and not self._inherits:
            yield "unknown_call", f"call {call_id!r} starts, but no reply made it"

    def _finish(self, call_id: str) -> _Broken:
        if call_id in self._finished:
            yield "second_result", f"call {call_id!r} has a second result"
        elif call_id not in self._open and not self._inherits:
            yield "unknown_call", f"call {call_id!r} has a result, but no reply made it"
        self._open.discard(call_id)
        self._finished.add(call_id)

    def _unfinished(self, when: str) -> _Broken:
        for call_id in sorted(self._open):
            yield "missing_result", f"call {call_id!r} has no result when {when}"
        self._open.clear()
