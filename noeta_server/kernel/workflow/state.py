"""What a run's log folds to: the entries that replay checks against. Pure, like the kernel."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import Any

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.contract.text import to_json
from noeta_server.kernel.agent.reducers import Record, Reducer
from noeta_server.kernel.agent.state import NewerLog
from noeta_server.kernel.workflow.waves import Executions, Wave

# The kind of call, its name, and a digest of its input.
Key = tuple[str, str, str]
NAME = "workflow"
# Later messages to a run arrive as signals of this name.
MESSAGE_SIGNAL = "message"


@dataclass
class Entry:
    key: Key
    seq: int
    # The record that opened it; for a step, its newest start.
    opened: Any
    # None until it has one. A wave's is there from the start.
    result: Any = None


def key_of(opened: Any) -> Key:
    match opened:
        case pb.SideEffectRecorded():
            return opened.name, "", ""
        case pb.SleepStarted():
            return "sleep", f"{opened.seconds:g} s", repr(opened.seconds)
        case pb.StepStarted():
            return "step", opened.name, opened.digest
        case pb.SignalAwaited():
            return "signal", opened.name, ""
        case pb.ApprovalAsked():
            return "approval", opened.prompt, opened.input_json
        case _:
            return "wave", opened.name, opened.digest


class Journal:
    def __init__(self) -> None:
        self.input: str | None = None
        self.entries: list[Entry] = []
        # Void entries, oldest first, for the same call to take over when it is made again.
        self.spare: defaultdict[Key, deque[Entry]] = defaultdict(deque)
        self.executions = Executions()
        self.signals: defaultdict[str, deque[str]] = defaultdict(deque)
        self.answers: dict[str, tuple[pb.Answer, str]] = {}
        # The versions that have shaped the run, the present one last.
        self.versions: list[str] = []
        # How often each version has diverged at each entry.
        self.divergences: Counter[tuple[str, int]] = Counter()
        self.invalidations = 0
        # Something void may still be running or waiting for a person.
        self.has_leftovers = False

    def fold(self, record: Record) -> "Journal":
        handler = getattr(self, f"_on_{record.kind}", None)
        if handler is not None:
            handler(record)
        elif record.extension == NAME:
            raise NewerLog(f"event {record.seq} is a workflow record of an unknown kind")
        return self

    def open_requests(self) -> list[Entry]:
        """Void approvals that nobody has answered."""
        return [
            entry
            for key, entries in self.spare.items()
            if key[0] == "approval"
            for entry in entries
            if self._is_open(entry)
        ]

    def _is_open(self, entry: Entry) -> bool:
        return entry.key[0] == "approval" and entry.opened.request_id not in self.answers

    @property
    def _wave(self) -> Wave:
        wave: Wave = self.entries[-1].result
        return wave

    def _open(self, record: Record) -> None:
        key = key_of(record.data)
        earlier = self.spare[key].popleft() if self.spare.get(key) else None
        self.entries.append(Entry(key, record.seq, record.data, earlier and earlier.result))

    _on_side_effect_recorded = _on_sleep_started = _on_signal_awaited = _on_approval_asked = _open

    def _on_step_started(self, record: Record) -> None:
        if record.data.attempt == 1 or record.data.reused:
            self._open(record)
        else:
            self.entries[-1].opened = record.data

    def _on_step_finished(self, record: Record) -> None:
        self.entries[-1].result = record.data

    _on_sleep_ended = _on_step_finished

    def _on_signal_taken(self, record: Record) -> None:
        entry = self.entries[-1]
        entry.result = record.data if record.data.timed_out else self.signals[entry.opened.name].popleft()

    def _on_wave_planned(self, record: Record) -> None:
        if not record.data.offset:
            self.entries.append(Entry(key_of(record.data), record.seq, record.data, Wave(self.executions)))
        self._wave.plan(record.data.tasks)

    def _on_wave_dispatched(self, record: Record) -> None:
        for attempt in record.data.attempts:
            self._wave.dispatch(attempt)

    def _on_wave_task_settled(self, record: Record) -> None:
        self._wave.absorb(record.data)

    def _on_wave_settled(self, record: Record) -> None:
        self._wave.settle(record.data)

    def _on_stream_invalidated(self, record: Record) -> None:
        self.divergences[record.data.version, record.data.entry] += 1
        self.versions.append(record.data.version)
        self._void(record.data.entry)

    def _void(self, start: int) -> None:
        self.invalidations += 1
        self.has_leftovers = True
        for entry in reversed(self.entries[start:]):
            if isinstance(entry.result, Wave):
                self.executions.set_aside(entry.result.tasks)
            else:
                self.spare[entry.key].appendleft(entry)
        del self.entries[start:]

    def _on_tasks_dropped(self, record: Record) -> None:
        for task_id in record.data.task_ids:
            self.executions.by_id[task_id].dropped = True
        self._forget_open_requests()
        self.has_leftovers = False

    def _forget_open_requests(self) -> None:
        for entry in self.open_requests():
            self.spare[entry.key].remove(entry)

    def _on_run_started(self, record: Record) -> None:
        if self.versions:
            self._inherit()
        self.versions = [record.data.version]

    def _inherit(self) -> None:
        """This run is a fork or a retry. The source's children and requests do not report here."""
        self.executions.orphan()
        self.divergences.clear()
        for entry in self.entries:
            entry.seq = 1
        last = self.entries[-1] if self.entries else None
        if last is not None and isinstance(last.result, pb.StepFinished) and last.result.error:
            last.result = None  # As after a crash: it runs again only if that is safe.
        elif last is not None and (
            self._is_open(last) or (isinstance(last.result, Wave) and not last.result.succeeded)
        ):
            self._void(len(self.entries) - 1)
        self._forget_open_requests()

    def _on_message(self, record: Record) -> None:
        text = text_of(record.data.message.content)
        if self.input is None:
            self.input = text
        else:
            self.signals[MESSAGE_SIGNAL].append(to_json(text))

    def _on_external(self, record: Record) -> None:
        self.signals[record.data.name].append(record.data.data_json)

    def _on_answer(self, record: Record) -> None:
        self.answers[record.data.request_id] = record.data, record.by

    def _on_child_ended(self, record: Record) -> None:
        self.executions.end(record.data)


REDUCER = Reducer(NAME, ("inbox",), Journal, Journal.fold, "1")
