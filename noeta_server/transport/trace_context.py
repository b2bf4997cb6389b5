"""The trace context that came with the call being served."""

from collections.abc import Iterable
from contextvars import ContextVar

from noeta_client.contract.tracing import checked_traceparent

# Each call is served by an asyncio task of its own.
call_metadata: ContextVar[Iterable[tuple[str, str | bytes]] | None] = ContextVar("metadata", default=None)


def callers_traceparent() -> str:
    for key, value in call_metadata.get() or ():
        if key == "traceparent":
            return checked_traceparent(str(value))
    return ""
