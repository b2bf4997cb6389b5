"""The catalog: a run as a `run` stream and a `task:<id>` stream for each task, derived from their logs."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from noeta_client import v1 as pb
from noeta_client.catalog import sources
from noeta_client.catalog.entries import Named, Translator
from noeta_client.catalog.sources import Log, Place
from noeta_client.codec import to_builtins
from noeta_client.operations import reads
from noeta_client.transport.session import Session, Steps

_VERSION = 1
_SEQ_KEYS = {"StreamInvalidated": "fromSeq", "ContextCompacted": "keepFrom"}


class Entry(TypedDict):
    stream: str
    seq: int
    type: str
    payload: dict[str, Any]


def catalog(session: Session, task_id: str) -> Steps[list[Entry]]:
    """Return a run's stream and then that of each of its tasks, as they stand.

    An agent's task has just its own.
    """
    log = yield from reads.events(session, task_id)
    logs: dict[str, Log] = {task_id: log}
    for attempt in attempts_of(log):
        logs[attempt.child_id] = yield from reads.events(session, attempt.child_id)
    for heir in [log_id for log_id, each in logs.items() if sources.voids_inherited(each)]:
        yield from sources.read_sources(session, heir, logs)
    is_run = any(_workflow_records(log))
    if not is_run and not any(recorded.event.HasField("model_called") for recorded in log):
        # Until a runner first advances it, nothing in a log says that it belongs to a workflow run.
        name = log[0].event.task_created.agent
        is_run = any(agent.workflow and agent.name == name for agent in (yield from reads.agents(session)))
    return catalog_of(task_id, logs, is_run=is_run)


def catalog_of(task_id: str, logs: Mapping[str, Log], *, is_run: bool) -> list[Entry]:
    """`logs` holds the task's own log, and that of each child that `attempts_of` finds in it.

    The logs that these continue are needed only to place an entry that a fork inherited and then voided.
    """
    log = logs[task_id]
    if not is_run:
        return _Stream(f"task:{task_id}", logs).add(task_id, _task(task_id, log, 1, False)).entries
    settled = (record.wave_task_settled for record in _workflow_records(log))
    retried = {each.attempt.child_id for each in settled if each.will_retry}
    streams = {"run": _Stream("run", logs).add(task_id, _run(task_id, log))}
    for attempt in attempts_of(log):
        name, child_id = f"task:{attempt.task_id}", attempt.child_id
        named = _task(child_id, logs[child_id], attempt.attempt, child_id in retried)
        streams.setdefault(name, _Stream(name, logs)).add(child_id, named)
    return [entry for stream in streams.values() for entry in stream.entries]


def attempts_of(log: Log) -> list[pb.TaskAttempt]:
    """The children that a run's waves created, oldest first."""
    dispatched = (each for record in _workflow_records(log) for each in record.wave_dispatched.attempts)
    return list({attempt.child_id: attempt for attempt in dispatched}.values())


def _workflow_records(log: Log) -> Iterator[pb.WorkflowRecord]:
    for recorded in log:
        record = recorded.event.extension_recorded.workflow
        if record.WhichOneof("kind") not in (None, "steps_voided"):
            yield record


def _run(task_id: str, log: Log) -> Iterator[tuple[int, Named]]:
    created = log[0].event.task_created
    yield (
        1,
        ("RunCreated", {"runId": task_id, "workflow": created.agent, "config": to_builtins(created.config)}),
    )
    yield from _after_creation(task_id, log, "Run", {})


def _task(task_id: str, log: Log, attempt: int, will_retry: bool) -> Iterator[tuple[int, Named]]:
    yield (
        1,
        ("TaskStarted", {"attempt": attempt, "agent": log[0].event.task_created.agent, "childId": task_id}),
    )
    yield from _after_creation(task_id, log, "Task", {"willRetry": will_retry})


def _after_creation(
    task_id: str, log: Log, subject: str, on_failure: dict[str, Any]
) -> Iterator[tuple[int, Named]]:
    translator = Translator(task_id)
    for recorded in log[1:]:
        for named in translator.entries(recorded.event):
            yield recorded.seq, named
    seq, ended = log[-1].seq, log[-1].event.task_ended
    if ended.continued_as:
        yield seq, (f"{subject}Continued", {"continuedAs": ended.continued_as})
    elif ended.status == pb.TASK_STATUS_DONE:
        yield seq, (f"{subject}Completed", {"output": ended.answer})
    elif ended.status == pb.TASK_STATUS_FAILED:
        yield seq, (f"{subject}Failed", {"error": ended.error} | on_failure)
    elif ended.status == pb.TASK_STATUS_CANCELLED:
        yield seq, (f"{subject}Cancelled", {"reason": ended.error})


class _Stream:
    """Numbers the entries of one or more logs, and turns the logs' seqs into its own."""

    def __init__(self, name: str, logs: Mapping[str, Log]) -> None:
        self._name, self._logs = name, logs
        self.entries: list[Entry] = []
        # For each log, this holds the stream's seq of its first entry, and the log's own seq of every entry.
        self._spans: dict[str, tuple[int, list[int]]] = {}

    def add(self, task_id: str, named: Iterator[tuple[int, Named]]) -> "_Stream":
        log_seqs: list[int] = []
        self._spans[task_id] = len(self.entries) + 1, log_seqs
        # By the number of its call: each wave's plan, whose chunks may lie between those of another.
        plans: dict[int, list[Any]] = {}
        for log_seq, (name, payload) in named:
            if name == "WavePlanned":
                if payload.pop("offset"):
                    # A fork may go on with a plan whose first chunk is in its source's log.
                    plans.get(payload["call"], []).extend(payload["tasks"])
                    continue
                plans[payload["call"]] = payload["tasks"]
            origin = Place(payload.pop("originTaskId", ""), payload.pop("originSeq", 0))
            if name == "StreamInvalidated" and payload["fromSeq"] == sources.INHERITED:
                payload |= self._inherited(task_id, log_seq, origin)
            elif (key := _SEQ_KEYS.get(name)) and key in payload:
                payload[key] = self._seq_of(Place(task_id, payload[key]))
            log_seqs.append(log_seq)
            seq = len(self.entries) + 1
            self.entries.append(
                Entry(stream=self._name, seq=seq, type=name, payload={"v": _VERSION} | payload)
            )
        return self

    def _seq_of(self, place: Place) -> int:
        first, log_seqs = self._spans[place.task_id]
        return first + bisect_left(log_seqs, place.seq)

    def _inherited(self, task_id: str, log_seq: int, origin: Place) -> dict[str, Any]:
        """Where an invalidation points when the first entry that it voids came from a source."""
        void = origin if origin.task_id else sources.first_void(task_id, self._logs).get(log_seq)
        if void and void.task_id in self._spans:
            return {"fromSeq": self._seq_of(void)}
        # The voided entry is older than this whole stream, so all of the work in this stream is void too.
        places = sources.places_of_work(task_id, self._logs)
        pointers = {"fromSeq": self._seq_of(next(each for each in places if each.task_id in self._spans))}
        if void is None:
            return pointers
        if void.task_id not in self._logs:
            return pointers | {"sourceId": void.task_id}
        before = self._logs[void.task_id][: void.seq]
        source = _Stream("run", {void.task_id: before}).add(void.task_id, _run(void.task_id, before))
        return pointers | {"sourceId": void.task_id, "sourceSeq": source._seq_of(void)}
