"""The logs that a forked or retried run continues, and which of their entries its edits void."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from noeta_client import v1 as pb
from noeta_client.operations import reads
from noeta_client.transport.session import Session, Steps

Log = Sequence[pb.Recorded]

# A run's log gives this `from_seq` when the first void entry lies in a source's log.
INHERITED = 1
_NOT_WORK = (None, "run_started", "input_decoded")
_OPENING = ("side_effect_recorded", "sleep_started", "signal_awaited", "approval_asked")


class Place(NamedTuple):
    task_id: str
    seq: int


def voids_inherited(log: Log) -> bool:
    return any(
        each.event.extension_recorded.workflow.stream_invalidated.from_seq == INHERITED for each in log
    )


def read_sources(session: Session, task_id: str, logs: dict[str, Log]) -> Steps[None]:
    """Add the missing logs of a task's history, which can be read even if their tasks are deleted."""
    while True:
        oldest = _history(task_id, logs)[0][1]
        source_id = oldest[0].event.task_created.history_from
        if not source_id or source_id in logs:
            return
        request = pb.EventsRequest(task_id=source_id, fork_id=task_id)
        logs[source_id] = yield from reads.read_log(session, request)


def _history(task_id: str, logs: Mapping[str, Log]) -> list[tuple[str, Log]]:
    """Return a task's history, oldest log first, with each source cut at the event where it was forked."""
    found = {task_id: logs[task_id]}
    created = logs[task_id][0].event.task_created
    while (source_id := created.history_from) in logs and source_id not in found:
        found[source_id] = logs[source_id][: created.history_through]
        created = logs[source_id][0].event.task_created
    return list(reversed(found.items()))


def places_of_work(task_id: str, logs: Mapping[str, Log]) -> Iterator[Place]:
    """Where each record that an edit could void lies, in the whole history, oldest first."""
    for log_id, log in _history(task_id, logs):
        for recorded in log:
            if recorded.event.extension_recorded.workflow.WhichOneof("kind") not in _NOT_WORK:
                yield Place(log_id, recorded.seq)


def first_void(task_id: str, logs: Mapping[str, Log]) -> dict[int, Place]:
    """By the seq of each of the task's invalidations, the record that opened the first entry that it voids.

    This is for logs whose calls have no numbers. Their invalidations name that entry only by position.
    """
    history = _history(task_id, logs)
    if history[0][1][0].event.task_created.history_from:
        return {}
    entries: list[_Entry] = []
    settled: set[str | Place] = set()
    found: dict[int, Place] = {}
    for log_id, log in history:
        for recorded in log:
            place, record = Place(log_id, recorded.seq), recorded.event.extension_recorded.workflow
            kind = record.WhichOneof("kind")
            if kind == "input_decoded":
                return found
            settled.update(item.body.answer.request_id for item in recorded.event.input_taken.items)
            if _opens_entry(record):
                entries.append(_Entry(place, _awaited(record, place)))
            elif kind == "wave_settled" and not record.wave_settled.shortfall:
                settled.add(entries[-1].place)
            elif kind == "run_started" and entries and (last := entries[-1].awaits) and last not in settled:
                entries.pop()
            elif kind == "stream_invalidated":
                position = record.stream_invalidated.entry
                if log_id == task_id and position < len(entries):
                    found[recorded.seq] = entries[position].place
                del entries[position:]
    return found


class _Entry(NamedTuple):
    place: Place
    # This is the request id of an approval, or the place of a wave. A fork drops its source's last entry if
    # that has no answer or did not succeed.
    awaits: str | Place | None


def _awaited(record: pb.WorkflowRecord, place: Place) -> str | Place | None:
    return place if record.HasField("wave_planned") else record.approval_asked.request_id or None


def _opens_entry(record: pb.WorkflowRecord) -> bool:
    if record.HasField("step_started"):
        return record.step_started.attempt == 1 or record.step_started.reused
    if record.HasField("wave_planned"):
        return not record.wave_planned.offset
    return record.WhichOneof("kind") in _OPENING
