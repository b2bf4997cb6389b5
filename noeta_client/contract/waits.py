"""The one reader of `Waiting.detail_json`, whose shape depends on what the task waits for.

Each function gives an empty result for any other kind of wait, so a caller need not check the kind first.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, from_json

_BY_CALL = msgspec.json.Decoder(dict[str, msgspec.Raw])


class TurnResult(NamedTuple):
    """Both are None before the first turn."""

    answer: str | None
    error: str | None


class WaveProgress(NamedTuple):
    name: str
    planned: int
    settled: int


def last_turn(waiting: pb.Waiting) -> TurnResult:
    """How the turn ended that comes before a wait for input."""
    detail = from_json(waiting.detail_json, {}) if waiting.on == pb.WAIT_ON_INPUT else {}
    return TurnResult(detail.get("answer"), detail.get("turn_failed"))


def declined_tools(waiting: pb.Waiting) -> list[str]:
    """The tools whose denied calls ended the turn that comes before a wait for input."""
    # Most turns have none, and this spares reading a long answer a second time.
    names = (
        _detail(waiting, pb.WAIT_ON_INPUT).get("declined") if '"declined"' in waiting.detail_json else None
    )
    return [clean(str(each)) for each in names] if isinstance(names, list) else []


def budget_message(waiting: pb.Waiting) -> str:
    """Which budget is spent, and how to raise it."""
    detail = _detail(waiting, pb.WAIT_ON_EXTERNAL)
    return str(detail.get("message", "")) if detail.get("reason") == "budget" else ""


def awaited_signal(waiting: pb.Waiting) -> str:
    return str(_detail(waiting, pb.WAIT_ON_EXTERNAL).get("signal", ""))


def awaited_wave(waiting: pb.Waiting) -> WaveProgress | None:
    detail = _detail(waiting, pb.WAIT_ON_CHILDREN)
    if "wave" not in detail:
        return None
    return WaveProgress(detail["wave"], detail.get("planned", 0), detail.get("settled", 0))


def open_requests(waiting: pb.Waiting) -> Iterator[tuple[str, bytes]]:
    """The id of each approval or question, and the JSON object that describes it, exactly as stored."""
    if waiting.on in (pb.WAIT_ON_APPROVAL, pb.WAIT_ON_QUESTION):
        by_call = _BY_CALL.decode(waiting.detail_json or "{}")
        for request_id in waiting.ids:
            call_id = request_id if request_id in by_call else call_id_of(request_id)
            yield request_id, bytes(by_call.get(call_id, b"{}"))


def approval_wanted(request: pb.PendingRequest, shown_input: str) -> str:
    """A workflow's approval is of no tool, and has the workflow's own name in that place."""
    what = "for" if request.tool == request.agent else f"to run {request.tool} with"
    return f"{request.agent} needs approval {what} {shown_input}"


def call_id_of(request_id: str) -> str:
    """A call's first request has the call's own id, and its later ones add "#2", "#3" and so on."""
    return request_id.partition("#")[0]


def _detail(waiting: pb.Waiting, on: pb.WaitOn.ValueType) -> dict[str, Any]:
    # The store accepts any JSON for these waits, so a log may hold something other than an object.
    detail = from_json(waiting.detail_json) if waiting.on == on else None
    return detail if isinstance(detail, dict) else {}
