"""The JSON inside Waiting and Parked, and the requests that they open."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json
from noeta_server.kernel.agent.state import Approval
from noeta_server.kernel.task.questions import check_answers, read_questions


class _Asked(msgspec.Struct):
    prompt: str = ""
    tool: str = ""
    # Raw, so that what a person approves is byte for byte what runs.
    input: msgspec.Raw = msgspec.Raw(b"{}")
    deadline: float | None = None
    show: dict[str, Any] = {}


_ASKED = msgspec.json.Decoder(dict[str, _Asked])


def call_id_of(request_id: str) -> str:
    return request_id.partition("#")[0]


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
        detail = _ASKED.decode(waiting.detail_json or "{}")
        for request_id in waiting.ids:
            yield request_id, detail.get(call_id_of(request_id)) or _Asked()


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


def turn_detail(answer: str, failure: str) -> str:
    return to_json({"turn_failed": failure} if failure else {"answer": answer})


def turn_result(waiting: pb.Waiting) -> tuple[str, str]:
    """The answer and the error of the turn that a Waiting(input) follows."""
    detail = from_json(waiting.detail_json, {}) if waiting.on == pb.WAIT_ON_INPUT else {}
    return detail.get("answer", ""), detail.get("turn_failed", "")


def budget_detail(message: str) -> str:
    return to_json({"reason": "budget", "message": message})


def budget_message(waiting: pb.Waiting) -> str:
    """Why the task waits on a budget. Empty for any other wait, such as one for a signal."""
    detail = from_json(waiting.detail_json, {}) if waiting.on == pb.WAIT_ON_EXTERNAL else None
    if isinstance(detail, dict) and detail.get("reason") == "budget":
        return str(detail.get("message", ""))
    return ""


def added_words(answer: pb.Answer) -> str:
    """What a person wrote beside an approval or a denial."""
    data = from_json(answer.data_json)
    words = data.get("message") if isinstance(data, dict) else None
    return words if isinstance(words, str) else ""


def check_answer(request: pb.PendingRequest, answer: pb.Answer) -> None:
    """Raise ValueError unless the answer fits the request."""
    if request.on == pb.WAIT_ON_QUESTION:
        if answer.decision != pb.DECISION_DENY:
            check_answers(request.detail_json, answer.data_json)
    elif answer.decision not in (pb.DECISION_ALLOW, pb.DECISION_DENY):
        raise ValueError(f"request {request.request_id} is an approval: give the decision allow or deny")
    elif answer.always and answer.decision == pb.DECISION_DENY:
        raise ValueError("`always` goes only with the decision allow")
    elif from_json(answer.data_json) not in (None, {}, {"message": added_words(answer)}):
        raise ValueError('the data of an approval is {"message": "words for the model"}')
