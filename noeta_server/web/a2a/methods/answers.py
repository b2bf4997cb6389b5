"""A message to a task that exists, which answers its approvals and questions.

An answer that names its request can settle no other. Plain text names none, so it is checked against the
turn's past: a resend does nothing, and a bare "yes" counts only while the turn has made a single request.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError, UnsupportedOperationError

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_client.contract.text import clip, to_json
from noeta_server.kernel.task.questions import read_choice, read_questions
from noeta_server.kernel.task.waits import check_answer
from noeta_server.web.a2a.methods.ids import context_id_of, has_closed, request_name
from noeta_server.web.a2a.methods.parts import read_data
from noeta_server.web.a2a.methods.past import Past, read_past
from noeta_server.web.a2a.methods.requests import open_requests
from noeta_server.web.calls import Call
from noeta_server.web.offloading import on_thread_if_large

_MOST_ANSWERS = 100
_VERDICT = re.compile(
    r"(?:(?P<yes>yes|y|approve|allow)|no|n|deny|reject)(?:\s+(?P<request>[0-9a-f]{32}[^\s:]*:\S+?))?[.!]?",
    re.IGNORECASE | re.ASCII,
)
_NAME_IT = 'send a data part with its "request", as the task\'s status gives it'


class _Reply(msgspec.Struct, forbid_unknown_fields=True):
    request: str
    decision: Literal["allow", "deny"] | None = None
    always: bool = False
    arguments: dict[str, Any] | None = None
    message: str = ""
    answers: dict[str, Any] | None = None


async def answer_turn(call: Call, turn: pb.Turn, message: a2a.Message) -> None:
    if message.context_id and message.context_id != context_id_of(turn):
        raise InvalidParamsError("The message's contextId is not that of its task")
    # The past is read second, so it has the answer to every request that closed before these were listed.
    turn, requests = await open_requests(call, turn)
    text, replies = await on_thread_if_large(message.ByteSize(), _read_parts, message.parts)
    past = await read_past(call, turn, [reply.request.partition(":")[0] for reply in replies])
    settled = {name for name, by in past.answered_by.items() if by == message.message_id}
    if settled and not replies:
        return
    if replies and not settled <= {reply.request for reply in replies}:
        raise InvalidParamsError(f"The messageId {message.message_id!r} has answered another request")
    if has_closed(turn) and not settled:
        raise UnsupportedOperationError("The task has ended; to go on, send its contextId and no taskId")
    by_name = {request_name(each.task_id, each.request_id): each for each in requests}
    posts = [
        _post(reply, by_name.get(reply.request), message.message_id)
        for reply in replies or [_bare_reply(text, requests, past)]
        if reply.request not in settled
    ]
    for post in posts:
        try:
            await call.ask(post)
        except (errors.AlreadyAnswered, errors.RequestClosed, errors.TaskEnded):
            raise _not_open(request_name(post.task_id, post.body.answer.request_id)) from None


def _read_parts(parts: Sequence[a2a.Part]) -> tuple[str, list[_Reply]]:
    """The message's text, and its replies that name a request."""
    kinds = {part.WhichOneof("content") for part in parts}
    if kinds == {"text"}:
        text = "\n".join(part.text for part in parts).strip()
        verdict = _VERDICT.fullmatch(text)
        return text, [_decided(verdict["request"], verdict)] if verdict and verdict["request"] else []
    if kinds != {"data"}:
        raise ContentTypeNotSupportedError("An answer is either text or data parts, and not both")
    if len(parts) > _MOST_ANSWERS:
        raise InvalidParamsError(f"A message may have at most {_MOST_ANSWERS} answers")
    try:
        replies = [msgspec.convert(read_data(part.data), _Reply) for part in parts]
    except msgspec.ValidationError as error:
        raise InvalidParamsError(f"A data part is not an answer: {error}") from None
    if len({reply.request for reply in replies}) < len(replies):
        raise InvalidParamsError("The message answers one request twice")
    return "", replies


def _decided(name: str, verdict: re.Match[str]) -> _Reply:
    return _Reply(name, "allow" if verdict["yes"] else "deny")


def _bare_reply(text: str, requests: Sequence[pb.PendingRequest], past: Past) -> _Reply:
    if not requests:
        raise UnsupportedOperationError(
            "The task is not waiting for input; to add a message, send its contextId and no taskId"
        )
    if len(requests) > 1 or not past.is_whole:
        raise InvalidParamsError(f"It is not clear which request this answers; {_NAME_IT}")
    request = requests[0]
    name = request_name(request.task_id, request.request_id)
    if request.on == pb.WAIT_ON_QUESTION:
        question, *more = read_questions(request.detail_json)
        if more:
            raise InvalidParamsError(f"The request has several questions; {_NAME_IT}")
        return _Reply(name, answers={question.id: read_choice(question, text)})
    if not (verdict := _VERDICT.fullmatch(text)):
        raise InvalidParamsError('The task waits for an approval; reply "yes" or "no", as its status shows')
    if verdict["yes"] and past.asked - {name}:
        # The error leaves out the name, so that the request has to be read before it is approved.
        raise InvalidParamsError(
            'The task has made other requests, so a bare "yes" may be meant for one of those. '
            "Get the task, and reply as its status shows"
        )
    return _decided(name, verdict)


def _post(reply: _Reply, request: pb.PendingRequest | None, message_id: str) -> pb.PostRequest:
    if request is None:
        raise _not_open(reply.request)
    answer = pb.Answer(request_id=request.request_id, always=reply.always, message_id=message_id)
    if reply.decision:
        answer.decision = pb.DECISION_ALLOW if reply.decision == "allow" else pb.DECISION_DENY
    if reply.arguments is not None:
        answer.arguments_json = to_json(reply.arguments)
    if reply.answers is not None:
        answer.data_json = to_json({"answers": reply.answers})
    elif reply.message:
        answer.data_json = to_json({"message": reply.message})
    try:
        check_answer(request, answer)
    except ValueError as error:
        raise InvalidParamsError(f"The answer does not fit: {error}") from None
    return pb.PostRequest(task_id=request.task_id, body=pb.InboxBody(answer=answer))


def _not_open(name: str) -> UnsupportedOperationError:
    return UnsupportedOperationError(
        f"The task has no open request {clip(name, 200)!r}; it may have expired or been answered elsewhere"
    )
