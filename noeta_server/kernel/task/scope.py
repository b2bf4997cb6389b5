"""On whose behalf a task is working: what a caller sent along with a message."""

from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json


class Scope(msgspec.Struct, frozen=True, array_like=True):
    context_json: str = ""
    # Which secrets apply: the inbox seq of the message that brought them, or 0 for the task's own.
    secrets_seq: int | None = None

    def context(self) -> dict[str, Any]:
        """A new copy each time, so that code which changes it cannot make a replay differ."""
        context: dict[str, Any] = from_json(self.context_json or "{}")
        return context

    def same_as(self, other: "Scope") -> bool:
        return self == other or (self.secrets_seq == other.secrets_seq and self.context() == other.context())


def of_message(item: pb.InboxItem, own: Scope) -> Scope | None:
    """`own` is the task's. None means that the message goes along with whatever scope is in force."""
    say = item.body.message
    if say.context_json or say.has_secrets:
        # A caller who names a context of their own must not act with the secrets of the task's creator.
        return Scope(say.context_json or own.context_json, item.seq if say.has_secrets else None)
    return own if say.message.origin == pb.ORIGIN_HUMAN and say.when != pb.WHEN_NOW else None


def for_retry(scope: Scope | None) -> Scope | None:
    """Secrets stay behind: in the retry's inbox, their number may be that of another caller's message."""
    return scope and Scope(scope.context_json)
