"""Writes the JSON inside Waiting, and finds the requests that an event opens."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json
from noeta_client.contract.waits import budget_message as budget_message
from noeta_client.contract.waits import call_id_of as call_id_of
from noeta_client.contract.waits import last_turn, open_requests
from noeta_server.kernel.task.approvals import Approval
from noeta_server.kernel.task.questions import check_answers, read_questions


class _Asked(msgspec.Struct):
    prompt: str = ""
    tool: str = ""
    # The input is kept as raw JSON, so that what a person approves is byte for byte what runs.
    input: msgspec.Raw = msgspec.Raw(b"{}")
    deadline: float | None = None
    show: dict[str, Any] = {}


_ASKED = msgspec.json.Decoder(_Asked)


def approval_detail(tool: str, approval: Approval, show: Mapping[str, Any]) -> dict[str, Any]:
    """One call's entry in the detail of Waiting(approval)."""
    detail: dict[str, Any] = {
        "prompt": approval.prompt,
        "tool": tool,
        "input": msgspec.Raw(approval.input_json),
    }
    if approval.deadline is not None:
        detail["deadline"] = approval.deadline
    return detail | {"show": show} if show else detail


def _asked_in(waiting: pb.Waiting) -> Iterator[tuple[str, _Asked]]:
    if waiting.on == pb.WAIT_ON_APPROVAL:
        for request_id, detail in open_requests(waiting):
            yield request_id, _ASKED.decode(detail)


def approvals_in(waiting: pb.Waiting) -> list[Approval]:
    return [
        Approval(request_id, asked.prompt, bytes(asked.input).decode(), asked.deadline)
        for request_id, asked in _asked_in(waiting)
    ]


def requests_opened(event: pb.Event) -> list[pb.PendingRequest]:
    """The requests that an event lists, with only the fields that the event itself gives."""
    parked = event.extension_recorded.core.parked
    if parked.on == pb.WAIT_ON_QUESTION:
        prompt = " ".join(question.question for question in read_questions(parked.detail_json))
        return [
            pb.PendingRequest(request_id=key, on=parked.on, prompt=prompt, detail_json=parked.detail_json)
            for key in parked.keys
        ]
    return [
        pb.PendingRequest(
            request_id=request_id,
            on=pb.WAIT_ON_APPROVAL,
            prompt=asked.prompt,
            tool=asked.tool,
            input_json=bytes(asked.input).decode(),
            deadline=asked.deadline,
            detail_json=to_json(asked.show) if asked.show else "",
        )
        for request_id, asked in _asked_in(event.waiting)
    ]


def turn_detail(answer: str, failure: str, declined: Sequence[str] = ()) -> str:
    if declined and not (answer or failure):
        return to_json({"answer": "", "declined": declined})
    return to_json({"turn_failed": failure} if failure else {"answer": answer})


def turn_result(waiting: pb.Waiting) -> tuple[str, str]:
    """The answer and the error of the turn that a Waiting(input) follows."""
    answer, error = last_turn(waiting)
    return "" if answer is None else answer, "" if error is None else error


def budget_detail(message: str) -> str:
    return to_json({"reason": "budget", "message": message})


def added_words(answer: pb.Answer) -> str:
    """What a person wrote beside an approval or a denial."""
    data = from_json(answer.data_json)
    words = data.get("message") if isinstance(data, dict) else None
    return words if isinstance(words, str) else ""


def check_answer(request: pb.PendingRequest, answer: pb.Answer) -> None:
    """Raise ValueError unless the answer fits the request."""
    if answer.decision == pb.DECISION_EDIT and request.on == pb.WAIT_ON_QUESTION:
        raise ValueError(f"request {request.request_id} is a question, so it has no arguments to edit")
    if request.on == pb.WAIT_ON_QUESTION:
        if answer.decision != pb.DECISION_DENY:
            check_answers(request.detail_json, answer.data_json)
    elif answer.decision not in (pb.DECISION_ALLOW, pb.DECISION_DENY, pb.DECISION_EDIT):
        raise ValueError(f"request {request.request_id} is an approval: give the decision allow or deny")
    elif answer.always and answer.decision == pb.DECISION_DENY:
        raise ValueError("`always` goes only with the decision allow")
    elif from_json(answer.data_json) not in (None, {}, {"message": added_words(answer)}):
        raise ValueError('the data of an approval is {"message": "words for the model"}')
