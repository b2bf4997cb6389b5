"""Reading the lines of an import, and checking each by itself."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.contract.labels import check_labels
from noeta_client.contract.limits import ENVELOPE_BYTES, ITEM_BYTES, MIB
from noeta_client.contract.names import check_name
from noeta_client.contract.priorities import check_priority
from noeta_client.errors import InvalidRequest
from noeta_server.rpc.validation.fields import check_count, check_size
from noeta_server.store.archive.staging import Line, at_line

# The largest event fits even if every character is escaped.
_LINE_BYTES = 32 * MIB
# Each claim adds one to a task's epoch, so an imported epoch must leave room for that in 64 bits.
_MOST_EPOCH = 2**62
_LINE_KINDS = frozenset(pb.ArchiveLine.DESCRIPTOR.fields_by_name)
_FORMAT = "the format is one JSON object a line, with LF or CRLF line ends"


def read_lines(path: Path) -> Iterator[Line]:
    with path.open("rb") as file:
        for number, raw in enumerate(iter(partial(file.readline, _LINE_BYTES + 1), b""), 1):
            with at_line(number):
                line = _read(raw)
            if line is not None:
                yield number, line


def _read(raw: bytes) -> pb.ArchiveLine | pb.Recorded | None:
    if len(raw) > _LINE_BYTES:
        raise InvalidRequest(f"it is longer than {_LINE_BYTES // MIB} MiB; {_FORMAT}")
    try:
        text = raw.decode().removeprefix("\ufeff").strip()
    except UnicodeDecodeError:
        raise InvalidRequest("it is not UTF-8; save the file as UTF-8") from None
    if not text:
        return None
    value = _object(text)
    if not _LINE_KINDS.isdisjoint(value):
        line = codec.from_builtins(value, pb.ArchiveLine)
        if line.WhichOneof("line"):
            _check_line(line)
            return line
    recorded = codec.from_builtins(value, pb.Recorded)
    _check_event(recorded)
    return recorded


def _object(text: str) -> dict[str, Any]:
    try:
        value = codec.parse(text, "it")
    except InvalidRequest as error:
        raise InvalidRequest(f"{error}; {_FORMAT}") from None
    if not isinstance(value, dict):
        raise InvalidRequest(f"it is not an object; {_FORMAT}")
    return value


def _check_event(recorded: pb.Recorded) -> None:
    _check_time(recorded.at, "at")
    event = recorded.event
    check_size(event, "the event", ITEM_BYTES + ENVELOPE_BYTES)
    kind = event.WhichOneof("type")
    if kind == "input_taken":
        for item in event.input_taken.items:
            _check_time(item.at, "items.at")
    elif kind == "task_created":
        created = event.task_created
        check_name(created.agent, "agent", required=True)
        check_labels(created.labels)
        check_priority(created.priority)
        check_count(created.history_through, "history_through")
        for name in ("parent_id", "root_id", "history_from", "queue", "dedupe_key", "first_id"):
            check_name(getattr(created, name), name)


def _check_line(line: pb.ArchiveLine) -> None:
    match line.WhichOneof("line"):
        case "task":
            check_name(line.task.id, "task.id", required=True)
            check_count(line.task.source, "task.source")
            if line.task.epoch > _MOST_EPOCH:
                raise InvalidRequest(f"task.epoch must be at most {_MOST_EPOCH}")
        case "post":
            _check_time(line.post.item.at, "post.item.at")
            check_size(line.post.item, "post.item", ITEM_BYTES + ENVELOPE_BYTES // 2)
        case "blob":
            check_name(line.blob.id, "blob.id", required=True)
        case "agent":
            check_name(line.agent.name, "agent.name", required=True)
        case "schedule":
            definition = line.schedule.definition
            _check_time(line.schedule.next_at, "schedule.next_at")
            check_size(definition, "schedule")
            check_labels(definition.labels)
            check_priority(definition.priority)
            for name in ("name", "agent", "queue"):
                check_name(getattr(definition, name), f"schedule.{name}", required=name != "queue")


def _check_time(value: float, field: str) -> None:
    if not math.isfinite(value):
        raise InvalidRequest(f"{field} must be a finite number of seconds")
