"""Write vectors/: each event, inbox kind, record and block, as protobuf bytes and in the JSON form."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from noeta_client import codec
from noeta_client import v1 as pb

TARGET = Path(__file__).resolve().parent.parent / "vectors"

# Each is a value that a careless reader changes.
_JSON = '{"n":3,"id":9007199254740993}'
_SCALARS = {
    FieldDescriptor.TYPE_BOOL: True,
    FieldDescriptor.TYPE_BYTES: b"\x00\xfb\xff",
    FieldDescriptor.TYPE_DOUBLE: 1793871720.07,
    FieldDescriptor.TYPE_INT32: -(2**31),
    FieldDescriptor.TYPE_UINT32: 2**32 - 1,
    FieldDescriptor.TYPE_UINT64: 2**53 + 1,
}


def _fill(message: Message, case: str = "", *, bare: bool) -> Any:
    """Set every field or, if `bare`, only the structural ones. A oneof takes `case`, or else its first."""
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        choices = [each.name for each in field.containing_oneof.fields] if field.containing_oneof else []
        if len(choices) > 1:
            if field.name == (case if case in choices else choices[0]):
                _set(message, field, bare)
        elif not bare or _is_structural(field):
            _set(message, field, bare)
    return message


def _is_structural(field: FieldDescriptor) -> bool:
    # The JSON form leaves this one out when it is empty, and so reads it back as unset.
    if field.full_name == "noeta.v1.Compacted.usage":
        return False
    return bool(field.enum_type or (field.message_type and not field.is_repeated))


def _set(message: Message, field: FieldDescriptor, bare: bool) -> None:
    held = getattr(message, field.name)
    if not field.message_type:
        if field.is_repeated:
            held.append(_scalar(field))
        else:
            setattr(message, field.name, _scalar(field))
    elif field.message_type.GetOptions().map_entry:
        held["key"] = _scalar(field.message_type.fields_by_name["value"])
    else:
        _fill(held.add() if field.is_repeated else held, bare=bare)


def _scalar(field: FieldDescriptor) -> object:
    if field.enum_type:
        return field.enum_type.values[-1].number
    if field.type == FieldDescriptor.TYPE_STRING:
        return _JSON if field.name.endswith("_json") else f'{field.name} "é😀"\n'
    return _SCALARS[field.type]


def _cases(kind: type[Message]) -> Iterator[tuple[str, Any]]:
    for field in kind.DESCRIPTOR.oneofs[0].fields:
        for variant in ("full", "bare"):
            yield f"{field.name}/{variant}", _fill(kind(), field.name, bare=variant == "bare")


def _samples() -> dict[str, list[tuple[str, Message]]]:
    plugin = _fill(pb.PluginRecord(), bare=False)
    records = [
        *((f"core/{name}", {"core": record}) for name, record in _cases(pb.CoreRecord)),
        *((f"workflow/{name}", {"workflow": record}) for name, record in _cases(pb.WorkflowRecord)),
        ("plugin/full", {"plugin": plugin}),
        ("plugin/bare", {"plugin": {"extension": "todo", "kind": "cleared"}}),
    ]
    return {
        "events": [*_cases(pb.Event), ("recorded", _fill(pb.Recorded(), bare=False))],
        "inbox": list(_cases(pb.InboxBody)),
        "records": [(name, pb.Event(extension_recorded=record)) for name, record in records],
        "blocks": list(_cases(pb.Block)),
    }


def _line(name: str, message: Message) -> str:
    vector = {
        "name": name,
        "message": message.DESCRIPTOR.full_name,
        "protobuf": message.SerializeToString(deterministic=True).hex(),
        "json": codec.encode(message).decode(),
    }
    return json.dumps(vector, ensure_ascii=False) + "\n"


def generate() -> dict[str, str]:
    """Return the text of each file, by name."""
    return {
        f"{file}.jsonl": "".join(_line(*each) for each in samples) for file, samples in _samples().items()
    }


if __name__ == "__main__":
    TARGET.mkdir(exist_ok=True)
    for name, text in generate().items():
        (TARGET / name).write_text(text, "utf-8")
