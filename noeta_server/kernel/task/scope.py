"""On whose behalf a task is working: what a caller sent along with a message."""

from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json


class Scope(msgspec.Struct, frozen=True, array_like=True):
    context_json: str = ""

    def context(self) -> dict[str, Any]:
        """A new copy each time, so that code which changes it cannot make a replay differ."""
        context: dict[str, Any] = from_json(self.context_json or "{}")
        return context

    def same_as(self, other: "Scope") -> bool:
        return self == other or self.context() == other.context()


def of_message(item: pb.InboxItem, own: Scope) -> Scope | None:
    """`own` is the task's. None means that the message goes along with whatever scope is in force."""
    say = item.body.message
    if say.context_json:
        return Scope(say.context_json)
    return own if say.message.origin == pb.ORIGIN_HUMAN and say.when != pb.WHEN_NOW else None
