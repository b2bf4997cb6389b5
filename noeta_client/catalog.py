"""The catalog: a run as a `run` stream and a `task:<id>` stream for each task, derived from their logs."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

from noeta_client import reads
from noeta_client import v1 as pb
from noeta_client.catalog_entries import Named, Translator
from noeta_client.codec import to_builtins
from noeta_client.session import Session, Steps

Log = Sequence[pb.Recorded]

_VERSION = 1
_SEQ_KEYS = {"StreamInvalidated": "fromSeq", "ContextCompacted": "keepFrom"}


class Entry(TypedDict):
    stream: str
    seq: int
    type: str
    payload: dict[str, Any]


def catalog(session: Session, task_id: str) -> Steps[list[Entry]]:
    """A run's stream and then each of its tasks', as they stand. An agent's task has just its own."""
    log = yield from reads.events(session, task_id)
    logs = {task_id: log}
    for attempt in attempts_of(log):
        logs[attempt.child_id] = yield from reads.events(session, attempt.child_id)
    is_run = any(_workflow_records(log))
    if not is_run and not any(recorded.event.HasField("model_called") for recorded in log):
        # Until its first tick, nothing in a log says that it is a run's.
        name = log[0].event.task_created.agent
        is_run = any(agent.workflow and agent.name == name for agent in (yield from reads.agents(session)))
    return catalog_of(task_id, logs, is_run=is_run)


def catalog_of(task_id: str, logs: Mapping[str, Log], *, is_run: bool) -> list[Entry]:
    """`logs` holds the task's own log, and that of each child that `attempts_of` finds in it."""
    log = logs[task_id]
    if not is_run:
        return _extend([], f"task:{task_id}", _task(task_id, log, 1, False))
    settled = (record.wave_task_settled for record in _workflow_records(log))
    retried = {each.attempt.child_id for each in settled if each.will_retry}
    streams = {"run": _extend([], "run", _run(task_id, log))}
    for attempt in attempts_of(log):
        name, child_id = f"task:{attempt.task_id}", attempt.child_id
        named = _task(child_id, logs[child_id], attempt.attempt, child_id in retried)
        _extend(streams.setdefault(name, []), name, named)
    return [entry for stream in streams.values() for entry in stream]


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
    if ended.status == pb.TASK_STATUS_DONE:
        yield seq, (f"{subject}Completed", {"output": ended.answer})
    elif ended.status == pb.TASK_STATUS_FAILED:
        yield seq, (f"{subject}Failed", {"error": ended.error} | on_failure)
    elif ended.status == pb.TASK_STATUS_CANCELLED:
        yield seq, (f"{subject}Cancelled", {"reason": ended.error})


def _extend(entries: list[Entry], stream: str, named: Iterator[tuple[int, Named]]) -> list[Entry]:
    """Number one log's entries on from the stream's last, and turn its seqs into the stream's."""
    first = len(entries) + 1
    log_seqs: list[int] = []
    plan: list[Any] = []
    for log_seq, (name, payload) in named:
        if name == "WavePlanned":
            if payload.pop("offset"):
                plan += payload["tasks"]
                continue
            plan = payload["tasks"]
        if (key := _SEQ_KEYS.get(name)) and key in payload:
            payload[key] = first + bisect_left(log_seqs, payload[key])
        log_seqs.append(log_seq)
        entries.append(
            Entry(stream=stream, seq=len(entries) + 1, type=name, payload={"v": _VERSION} | payload)
        )
    return entries
