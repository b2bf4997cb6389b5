"""What the JSON form adds to the descriptors, worked out once for each message type."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

# Fields with no default in the JSON form. They are written even when empty.
_ALWAYS = {
    "Recorded": "seq at event",
    "Transition": "kind at",
    "TaskCreated": "agent",
    "InputTaken": "items through",
    "ModelCalled": "model request_hash",
    "ModelReplied": "response",
    "ToolStarted": "call",
    "ToolFinished": "result",
    "Compacted": "summary through",
    "Waiting": "on",
    "TaskEnded": "status",
    "Message": "role content",
    "Image": "media_type data",
    "Document": "media_type data",
    "ToolUse": "id name input",
    "ToolResult": "call_id content",
    "ToolReference": "tool_name",
    "ModelResponse": "message stop_reason usage model",
    "InboxItem": "seq at body",
    "Say": "message",
    "Cancel": "reason",
    "Answer": "request_id decision always data",
    "ChildEnded": "child_id status answer error last_usage tool_calls output_tokens",
    "TimerFired": "name",
    "External": "name data",
    "PluginRecord": "extension kind",
    "Notice": "text",
    "Retry": "attempt delay error",
    "TurnStopped": "partial marker",
    "TurnFailed": "reason detail",
    "Spent": "model usage purpose",
    "Erased": "seqs",
    "Parked": "call_id on keys detail",
    "Spawned": "children",
    "SpawnedChild": "id call_id background",
    "Timer": "name at text",
    "TimerCleared": "name",
    "HandOff": "agent",
    "Plugins": "pins",
    "Pin": "name source version arguments",
    "GetTimelineResponse": "created_at total_ms span_count oldest_span",
    "TimeSpan": "start_ms ms counted_ms",
}
# A reader requires the fields above only in these messages, which mean nothing without them.
_STRICT_FILE = "noeta/v1/events.proto"
_STRICT = {"InboxItem", "PluginRecord", "ToolUse", "ToolResult"}
# Defaults that differ from protobuf's, as JSON values.
_DEFAULTS: dict[tuple[str, str], object] = {
    ("ModelCalled", "attempt"): 1,
    ("Say", "when"): "next_turn",
    ("TaskCreated", "config"): {},
    ("Compacted", "usage"): {},
    ("ToolFinished", "meta"): {},
    ("Waiting", "detail"): {},
}
# The key that names the case of a message's oneof. The case's fields sit beside it.
_UNION_TAGS = {"Event": "type", "Block": "type", "InboxBody": "kind"}
# Blocks keep their tag outside a Block too.
_OWN_TAGS = {"ToolUse": "tool_use", "ToolResult": "tool_result"}
_RENAMED = {"continued": "continue"}

# Messages with a shape of their own.
CONFIG = "TaskConfig"
EXTENSION = "ExtensionRecorded"
PLUGIN = "PluginRecord"
PROMPTS = "Prompts"

# This decoder keeps each fraction as it was written, where a float would round it.
parse_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    key: str
    type: int
    repeated: bool
    has_presence: bool
    is_json: bool
    always: bool
    required: bool
    default: object
    oneof: str | None
    # These are descriptors, which have no common type across the protobuf runtimes.
    message: Any
    enum: Any
    map_value: "Field | None"


@dataclass(frozen=True, slots=True)
class Form:
    name: str
    # These fields leave out the cases of a tagged oneof.
    fields: tuple[Field, ...]
    tag: str | None
    own_tag: str | None
    oneof: str
    # The cases of the tagged oneof, by tag.
    cases: dict[str, Field]


@cache
def form_of(descriptor: Any) -> Form:
    name = descriptor.name
    # Core records, and any other typed records of an ExtensionRecorded, are written as kind and data.
    holds_records = name != PLUGIN and name.endswith("Record") and bool(descriptor.oneofs)
    tag = "extension" if name == EXTENSION else "kind" if holds_records else _UNION_TAGS.get(name)
    oneof = descriptor.oneofs[0].name if tag else ""
    fields = [_field(field) for field in descriptor.fields]
    cases = {_case_tag(name, field): field for field in fields if field.oneof == oneof}
    return Form(
        name=name,
        fields=tuple(
            field for field in fields if field.oneof != oneof and (name, field.key) != (CONFIG, "extra")
        ),
        tag=tag,
        own_tag=_OWN_TAGS.get(name),
        oneof=oneof,
        cases=cases,
    )


def is_record(form: Form) -> bool:
    """Whether a case's fields go under "data" rather than beside the tag."""
    return form.tag == "kind" and form.name not in _UNION_TAGS


def _case_tag(owner: str, field: Field) -> str:
    return str(field.message.name) if owner == "Event" else _RENAMED.get(field.name, field.name)


def _field(field: Any) -> Field:
    owner, message = field.containing_type, field.message_type
    key = field.name.removesuffix("_json")
    always = key in _ALWAYS.get(owner.name, "").split()
    is_map = message is not None and message.GetOptions().map_entry
    return Field(
        name=field.name,
        key=key,
        type=field.type,
        repeated=field.is_repeated,
        has_presence=field.has_presence,
        is_json=key != field.name,
        always=always,
        required=always and (owner.file.name == _STRICT_FILE or owner.name in _STRICT),
        default=_DEFAULTS.get((owner.name, key)),
        oneof=field.containing_oneof.name if field.containing_oneof else None,
        message=message,
        enum=field.enum_type,
        map_value=_field(message.fields_by_name["value"]) if is_map else None,
    )


@cache
def enum_names(enum: Any) -> dict[int, str | None]:
    """TASK_STATUS_DONE is "done". The zero value has no name: it is null."""
    prefix = re.sub(r"(?<!^)(?=[A-Z])", "_", enum.name).upper() + "_"
    return {v.number: v.name.removeprefix(prefix).lower() if v.number else None for v in enum.values}


@cache
def enum_numbers(enum: Any) -> dict[str, int]:
    return {name: number for number, name in enum_names(enum).items() if name}
