"""Open approvals and questions, as a caller is shown them."""

from collections.abc import Iterator, Sequence
from typing import Any

from a2a.types import a2a_pb2 as a2a

from noeta_client import v1 as pb
from noeta_client.contract.limits import LARGEST_PAGE, MIB
from noeta_client.contract.text import clip, from_json
from noeta_client.contract.waits import approval_wanted
from noeta_server.kernel.task.questions import option_lines, read_questions
from noeta_server.web.a2a.methods.ids import has_closed, read_again, request_name
from noeta_server.web.a2a.methods.parts import as_data, data_part
from noeta_server.web.calls import Call

_MOST_SHOWN = 20
_SHOWN_BYTES = MIB // 4
_QUOTED_CHARS = 10_000


async def open_requests(call: Call, turn: pb.Turn) -> tuple[pb.Turn, Sequence[pb.PendingRequest]]:
    """The turn as it now stands, and its open requests."""
    if turn.status not in (pb.TURN_STATUS_RUNNING, pb.TURN_STATUS_ASKING):
        return turn, []
    listed = await call.ask(pb.ListPendingRequest(task_id=turn.task_id, page_size=LARGEST_PAGE))
    # If the turn has closed meanwhile, these may be the requests of the next one.
    turn = await read_again(call, turn)
    return turn, [] if has_closed(turn) else listed.requests


def request_parts(requests: Sequence[pb.PendingRequest]) -> list[a2a.Part]:
    """The oldest requests, in words and as data. The rest are shown as these are answered."""
    shown: list[pb.PendingRequest] = []
    room = _SHOWN_BYTES
    for request in requests[:_MOST_SHOWN]:
        room -= request.ByteSize()
        if room < 0 and shown:
            break
        shown.append(request)
    text = "\n\n".join("\n".join(_lines(request)) for request in shown)
    return [a2a.Part(text=text), data_part({"requests": [_as_data(request) for request in shown]})]


def _lines(request: pb.PendingRequest) -> Iterator[str]:
    if request.on == pb.WAIT_ON_QUESTION:
        for question in read_questions(request.detail_json):
            yield f"{request.agent} asks: {question.question}"
            yield from option_lines(question)
        return
    yield approval_wanted(request, clip(request.input_json, _QUOTED_CHARS))
    if request.prompt:
        yield clip(request.prompt, _QUOTED_CHARS)
    name = request_name(request.task_id, request.request_id)
    yield f'Reply "yes {name}" or "no {name}".'


def _as_data(request: pb.PendingRequest) -> dict[str, Any]:
    data: dict[str, Any] = {
        "request": request_name(request.task_id, request.request_id),
        "agent": request.agent,
        "prompt": request.prompt,
    }
    if request.on == pb.WAIT_ON_QUESTION:
        return data | {"kind": "question", "questions": from_json(request.detail_json)["questions"]}
    data |= {"kind": "approval", "tool": request.tool}
    # What a person approves must be exactly what runs, so arguments that would be rounded stay as text.
    arguments = as_data(request.input_json)
    data |= {"argumentsJson": request.input_json} if arguments is None else {"arguments": arguments}
    if detail := as_data(request.detail_json):
        data["detail"] = detail
    if request.HasField("deadline"):
        data["deadline"] = request.deadline
    return data
