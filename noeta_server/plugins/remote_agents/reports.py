"""What is kept in the log of a remote task or message."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from a2a.types import a2a_pb2 as a2a

from noeta_client.contract.a2a import read_value
from noeta_client.contract.text import clean, to_json
from noeta_server.kernel.task.questions import Question, questions_detail

ANSWER_CHARS = 200_000
_STATES = {
    a2a.TASK_STATE_COMPLETED: "completed",
    a2a.TASK_STATE_FAILED: "failed",
    a2a.TASK_STATE_CANCELED: "canceled",
    a2a.TASK_STATE_REJECTED: "rejected",
    a2a.TASK_STATE_INPUT_REQUIRED: "input-required",
    a2a.TASK_STATE_AUTH_REQUIRED: "auth-required",
}
WORKING = "working"


@dataclass(frozen=True)
class Report:
    state: str
    task_id: str = ""
    context_id: str = ""
    # The answer, the question or the reason, as the state has it.
    text: str = ""
    # Tells one question of a task from the next.
    mark: str = ""
    # A Request as JSON, if the question came in that form.
    request_json: str = ""


class Request(msgspec.Struct, rename="camel"):
    """An approval or a question, in the form that Noeta's own server gives it."""

    request: str
    kind: Literal["approval", "question"]
    prompt: str = ""
    tool: str = ""
    arguments: Any = None
    arguments_json: str = ""
    detail: Any = None
    questions: list[Question] = []


class _Requests(msgspec.Struct):
    requests: list[Request]


def has_ended(status: a2a.TaskStatus) -> bool:
    return _STATES.get(status.state) in ("completed", "failed", "canceled", "rejected")


def mark_of(status: a2a.TaskStatus) -> str:
    """A digest that tells one question or ending from the next. It is empty while the task works."""
    if status.state not in _STATES:
        return ""
    identity = status.message.message_id or status.timestamp.ToJsonString()
    # A request stays the same one while others open and close beside it.
    said = _first_request(status) or f"{status.state} {identity} {_text_of(status.message.parts)}"
    return hashlib.sha256(said.encode()).hexdigest()[:16]


def report_of(reply: a2a.Task | a2a.Message, scrub: Callable[[str], str]) -> Report:
    if isinstance(reply, a2a.Message):
        return Report("completed", "", reply.context_id, _fitted(scrub(_text_of(reply.parts))))
    state = _STATES.get(reply.status.state, WORKING)
    text = "" if state == WORKING else _text_of(reply.status.message.parts)
    if state == "completed":
        artifacts = "\n\n".join(filter(None, (_text_of(each.parts) for each in reply.artifacts)))
        said = (_text_of(each.parts) for each in reversed(reply.history) if each.role == a2a.ROLE_AGENT)
        text = artifacts or text or next(said, "")
    request_json = scrub(_first_request(reply.status))
    return Report(
        state, reply.id, reply.context_id, _fitted(scrub(text)), mark_of(reply.status), request_json
    )


def _text_of(parts: Sequence[a2a.Part]) -> str:
    """Text that was streamed comes as many parts, so nothing is put between two parts of text."""
    if [part.WhichOneof("content") for part in parts] == ["text", "data"]:
        # A JSON answer may be given in both forms, for callers that read only one.
        with suppress(ValueError, RecursionError):
            if msgspec.json.decode(parts[0].text) == read_value(parts[1].data):
                return parts[0].text
    return "".join(part.text if part.HasField("text") else f"\n{_shown(part)}\n" for part in parts).strip(
        "\n"
    )


def _shown(part: a2a.Part) -> str:
    if part.HasField("data"):
        return _data_json(part)
    if part.HasField("raw") and part.media_type.startswith(("text/", "application/json")):
        return part.raw.decode(errors="replace")
    name = " ".join(filter(None, (part.filename, part.media_type))) or "with no name"
    if part.HasField("url"):
        return f"[The file {name} is at {part.url}, and was not fetched.]"
    return f"[The file {name}, of {len(part.raw)} bytes, cannot be shown.]"


def _data_json(part: a2a.Part) -> str:
    try:
        return to_json(read_value(part.data))
    except ValueError as error:
        return f"[{error}.]"


def _first_request(status: a2a.TaskStatus) -> str:
    """The oldest of the approvals and questions that a Noeta server lists, as JSON."""
    for part in status.message.parts if status.state == a2a.TASK_STATE_INPUT_REQUIRED else ():
        with suppress(msgspec.ValidationError, ValueError, IndexError):
            request = msgspec.convert(read_value(part.data), _Requests).requests[0]
            if request.kind == "question":
                questions_detail(request.questions)
            if len(text := to_json(request)) <= ANSWER_CHARS:
                return text
    return ""


def _fitted(text: str) -> str:
    cut = f"\n[Only the first {ANSWER_CHARS:,} of {len(text):,} characters were kept.]"
    return clean(text if len(text) <= ANSWER_CHARS else text[:ANSWER_CHARS] + cut)
