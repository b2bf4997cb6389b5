"""Keeping some of the port's connections free for other callers when one caller would fill them all."""

from collections import Counter

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from noeta_client.errors import Overloaded
from noeta_server.web.failures import error_response


class Requests:
    """The requests that are under way, counted by credential, since only the store knows their namespaces."""

    def __init__(self, most: int) -> None:
        self._most, self._reserve = most, most // 10
        self._count = 0
        self._by_caller = Counter[str]()

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        caller = headers.get("authorization") or headers.get("cookie", "")
        free = self._most - self._count
        # Of the last tenth, a caller may hold no more than it leaves free.
        if 0 < free <= self._reserve and self._by_caller[caller] >= free:
            refusal = Overloaded(
                f"This caller has its share of the server's {self._most} connections; try again shortly"
            )
            response = error_response(refusal, 429, {"retry-after": "1", "connection": "close"})
            return await response(scope, receive, send)
        self._count += 1
        self._by_caller[caller] += 1
        try:
            return await app(scope, receive, send)
        finally:
            self._count -= 1
            self._by_caller[caller] -= 1
            if not self._by_caller[caller]:
                del self._by_caller[caller]
