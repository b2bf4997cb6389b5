"""HTTP connections: how many there may be, and how long one may sit without making progress.

uvicorn times only the silence between requests, and any byte restarts that clock.
"""

import asyncio
from functools import partial
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from noeta_client.errors import Overloaded
from noeta_server.web.failures import error_response
from noeta_server.web.sharing import Requests

# The key, in a request's state, of a function that closes its connection at once.
ABORT = "abort"
# The time for a request's headers. It includes the rest of an earlier body that was refused unread.
_HEADERS_S = 10.0
# How long a connection may take none of what is waiting to be sent to it.
_WRITE_S = 60.0
_STOPPING_S = 1.0
# A connection that has been idle for less than this may be about to send its request.
_SETTLING_S = 1.0
# This many connections past the limit are told why they are refused. Any more are just closed.
_REFUSING = 64


class Connections:
    """What the connections of one port share."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.requests = Requests(most)
        # Since when each has had no request under way; oldest first.
        self.idle: dict[Connection, float] = {}

    def close_longest_idle(self, now: float) -> bool:
        oldest = next(iter(self.idle), None)
        if oldest is None or now - self.idle[oldest] < _SETTLING_S:
            return False
        oldest.abort()
        return True


class Connection(H11Protocol):
    def __init__(self, shared: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._shared = shared
        self.app = partial(shared.requests.serve, self.app)
        self._timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {ABORT: self.abort}
        shared = self._shared
        surplus = len(self.connections) - shared.most
        if surplus > 0 and not shared.close_longest_idle(self.loop.time()):
            if surplus > _REFUSING:
                return self.abort()
            refusal = Overloaded(
                f"The server is at its limit of {shared.most} connections; try again shortly"
            )
            self.app = error_response(refusal, 429, {"retry-after": "1", "connection": "close"})
        return self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._shared.idle.pop(self, None)
        for timer in filter(None, (self._timer, self._write_timer)):
            timer.cancel()

    def handle_events(self) -> None:
        super().handle_events()
        if self._is_busy():
            self._shared.idle.pop(self, None)

    def on_response_complete(self) -> None:
        # uvicorn would keep the part of a body that was never asked for until the next request.
        self.cycle.body.clear()
        self._await_request()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(_WRITE_S, self.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def shutdown(self) -> None:
        super().shutdown()
        # uvicorn would wait out its grace period for a reader that has stalled, and then log an error.
        if self.flow.write_paused and self._write_timer:
            self._write_timer.cancel()
            self._write_timer = self.loop.call_later(_STOPPING_S, self.abort)

    def abort(self) -> None:
        self._shared.idle.pop(self, None)
        self.connections.discard(self)
        self.transport.abort()

    def _is_busy(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _await_request(self) -> None:
        self._shared.idle[self] = self.loop.time()
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(_HEADERS_S, self._close_unless_busy)

    def _close_unless_busy(self) -> None:
        if self._is_busy() and not self.transport.is_closing():
            self._timer = self.loop.call_later(_HEADERS_S, self._close_unless_busy)
            return
        # Closing first sends what is buffered, which never ends if the peer does not read.
        self._timer = self.loop.call_later(_WRITE_S, self.abort)
        self.transport.close()
