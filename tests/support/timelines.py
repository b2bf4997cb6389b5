"""Logs with chosen times, and timelines in a form that is easy to compare."""

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word

CREATED = pb.Event(task_created={"agent": "unhosted"})


def started(call_id, name="pay"):
    return pb.Event(tool_started={"call": {"id": call_id, "name": name, "input_json": "{}"}})


def log_of(appends, start=0):
    """`appends` maps the seconds since the task's creation to the events of that moment."""
    timed = [(0, CREATED), *((at, event) for at in sorted(appends) for event in appends[at])]
    return [pb.Recorded(seq=seq, at=start + at, event=event) for seq, (at, event) in enumerate(timed, 1)]


def seconds_by_kind(timeline):
    assert sum(part.ms for part in timeline.parts) == timeline.total_ms
    return {enum_word(pb.TimeKind, part.kind): part.ms / 1000 for part in timeline.parts}
