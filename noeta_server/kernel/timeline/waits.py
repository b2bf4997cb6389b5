"""Which kind of time a Waiting event begins, and what to call it."""

from typing import Any, NamedTuple

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word
from noeta_client.contract.text import from_json
from noeta_server.kernel.timeline.spans import Kind


class Wait(NamedTuple):
    kind: Kind
    name: str = ""


def wait_of(waiting: pb.Waiting) -> Wait:
    if waiting.HasField("blocked"):
        return Wait(pb.TIME_KIND_BLOCKED, enum_word(pb.BlockCause, waiting.blocked.cause).replace("_", " "))
    has_timer = waiting.HasField("until")
    match waiting.on:
        case pb.WAIT_ON_INPUT:
            return Wait(pb.TIME_KIND_TIMER if has_timer else pb.TIME_KIND_IDLE)
        case pb.WAIT_ON_APPROVAL | pb.WAIT_ON_QUESTION:
            return Wait(pb.TIME_KIND_PERSON, enum_word(pb.WaitOn, waiting.on))
        case pb.WAIT_ON_CHILDREN:
            return Wait(pb.TIME_KIND_CHILDREN, _text(_detail(waiting).get("wave")))
        case pb.WAIT_ON_TIMER:
            # Apart from a workflow's sleep, a task waits on this only for its next try at something.
            is_retry = has_timer and "sleep" not in _detail(waiting)
            return Wait(pb.TIME_KIND_BACKOFF if is_retry else pb.TIME_KIND_TIMER)
    detail = _detail(waiting)
    if detail.get("reason") == "budget":
        return Wait(pb.TIME_KIND_LIMIT, "budget")
    return Wait(pb.TIME_KIND_SIGNAL, _text(detail.get("signal")))


def _detail(waiting: pb.Waiting) -> dict[str, Any]:
    try:
        detail = from_json(waiting.detail_json)
    except ValueError:
        return {}
    return detail if isinstance(detail, dict) else {}


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
