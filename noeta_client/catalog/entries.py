"""What each event of one log is called in the catalog, and its payload there."""

from collections.abc import Iterator
from typing import Any

from noeta_client import v1 as pb
from noeta_client.codec import to_builtins
from noeta_client.codec.form import Field, enum_names, form_of
from noeta_client.content import text_of
from noeta_client.contract.keys import idempotency_key
from noeta_client.contract.text import from_json
from noeta_client.contract.waits import last_turn, open_requests

Payload = dict[str, Any]
Named = tuple[str, Payload]

_RENAMED = {
    "ModelCalled": "LlmCallStarted",
    "SleepStarted": "TimerSet",
    "SleepEnded": "TimerFired",
    "ApprovalAsked": "ApprovalRequested",
    "StepsVoided": "StreamInvalidated",
    "Timer": "TimerSet",
    "Cancel": "CancelRequested",
    "External": "SignalReceived",
}
_RENAMED_KEYS = {"request_hash": "digest"}
# These records say what a task runs with, not what happens to it, so the catalog leaves them out.
_UNSHOWN = (pb.Prompts, pb.Plugins, pb.InputDecoded)
# These appear just as they do in the log's JSON form.
_VERBATIM = (pb.Message, pb.Block, pb.TaskConfig)


def payload_of(message: Any) -> Payload:
    """Every field under its camelCase name. The keys of users' own JSON are left alone."""
    payload = {}
    for field in form_of(message.DESCRIPTOR).fields:
        if not field.has_presence or message.HasField(field.name):
            held = getattr(message, field.name)
            first, *rest = _RENAMED_KEYS.get(field.key, field.key).split("_")
            value: Any
            if field.map_value:
                value = {key: _value(held[key], field.map_value) for key in sorted(held)}
            else:
                value = [_value(each, field) for each in held] if field.repeated else _value(held, field)
            payload[first + "".join(map(str.capitalize, rest))] = value
    return payload


def _value(held: Any, field: Field) -> Any:
    if field.is_json:
        return from_json(held, None)
    if field.enum:
        return enum_names(field.enum).get(held)
    if field.message:
        return to_builtins(held) if isinstance(held, _VERBATIM) else payload_of(held)
    return held


def _named(message: Any) -> Named:
    name = message.DESCRIPTOR.name
    return _RENAMED.get(name, name), payload_of(message)


def _case(message: Any, oneof: str) -> Any:
    """Return the value of a oneof, or None for a case that this version does not know."""
    name = message.WhichOneof(oneof)
    return name and getattr(message, name)


class Translator:
    """Takes a log's events in order, except its first and last. Seqs in payloads are still the log's."""

    def __init__(self, task_id: str) -> None:
        self._task_id = task_id
        # A task that wakes and finds nothing new records the same wait again.
        self._requests: set[str] = set()
        self._awaits_input = False
        self._endings: dict[str, pb.ChildEnded] = {}

    def entries(self, event: pb.Event) -> Iterator[Named]:
        match body := _case(event, "type"):
            case pb.InputTaken():
                for item in body.items:
                    yield from self._input(item)
            case pb.ModelCalled():
                self._awaits_input = False
                yield _named(body)
            case pb.ModelReplied():
                yield "LlmCallCompleted", payload_of(body.response)
            case pb.ToolStarted(call=call):
                key = idempotency_key(self._task_id, call.id)
                tool = {"callId": call.id, "name": call.name, "input": from_json(call.input_json, {})}
                yield "ToolCallStarted", tool | {"idempotencyKey": key}
            case pb.ToolFinished():
                yield "ToolCallCompleted", payload_of(body.result) | {"meta": from_json(body.meta_json, {})}
            case pb.Compacted():
                kept = {"summary": body.summary, "keepFrom": body.through + 1}
                yield "ContextCompacted", {"kind": "summary"} | kept
            case pb.Waiting():
                yield from self._waiting(body)
            case pb.ExtensionRecorded():
                yield from self._record(body)

    def _input(self, item: pb.InboxItem) -> Iterator[Named]:
        match body := _case(item.body, "kind"):
            case pb.Say():
                self._awaits_input = False
                said = {"text": text_of(body.message.content), "channel": body.channel or None}
                yield "UserMessage", payload_of(body) | said | {"by": item.by}
            case pb.Answer():
                name = "ApprovalResolved" if body.decision else "QuestionAnswered"
                yield name, payload_of(body) | {"by": item.by}
            case pb.ChildEnded():
                self._endings[body.child_id] = body
            case pb.TimerFired():
                yield "TimerFired", {"name": body.name}
            case pb.Resume():
                yield "ResumeRequested", payload_of(body) | {"by": item.by}
            case pb.Cancel() | pb.External():
                yield _named(body)

    def _waiting(self, waiting: pb.Waiting) -> Iterator[Named]:
        if waiting.HasField("blocked"):
            yield "Blocked", payload_of(waiting.blocked) | {"taskId": self._task_id}
        elif waiting.on == pb.WAIT_ON_INPUT and not self._awaits_input:
            self._awaits_input = True
            turn = last_turn(waiting)
            yield "InputRequested", {"answer": turn.answer, "error": turn.error}
        name = "ApprovalRequested" if waiting.on == pb.WAIT_ON_APPROVAL else "QuestionAsked"
        for request_id, detail in open_requests(waiting):
            if request_id not in self._requests:
                self._requests.add(request_id)
                yield name, from_json(detail.decode()) | {"requestId": request_id}

    def _record(self, extension: pb.ExtensionRecorded) -> Iterator[Named]:
        holder = _case(extension, "record")
        record = _case(holder, "kind") if isinstance(holder, pb.CoreRecord | pb.WorkflowRecord) else holder
        match record:
            case pb.PluginRecord(extension="compaction", kind="elided"):
                yield "ContextCompacted", {"kind": "elide", "stubs": list(map(payload_of, extension.replace))}
            case pb.WaveTaskSettled(will_retry=True):
                pass
            case pb.WaveTaskSettled(attempt=attempt):
                ended = self._endings.pop(attempt.child_id, pb.ChildEnded())
                result = {
                    "status": payload_of(record)["status"],
                    "output": ended.answer,
                    "error": ended.error,
                    "call": record.call,
                }
                yield "WaveTaskSettled", payload_of(attempt) | result
            case pb.ApprovalAsked():
                self._requests.add(record.request_id)
                yield _named(record)
            case _ if record is not None and not isinstance(record, _UNSHOWN):
                yield _named(record)
