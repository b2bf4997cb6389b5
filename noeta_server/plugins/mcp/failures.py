"""What a failed request says about whether the tool ran."""

import httpx2
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from noeta_client.contract.text import clean, clip

# Errors that a server gives before it runs a tool. After any other, the tool may have run.
_REFUSAL_CODES = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND, types.HEADER_MISMATCH)
_NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class Failure(Exception):
    """A request that has no result."""


class NotSent(Failure):
    """The request never reached the server."""


class Refused(Failure):
    """The server turned the request away without running a tool."""


class SessionGone(Refused):
    """The server no longer knows the session or its protocol version, so a new session may succeed."""


class Lost(Failure):
    """The request was sent, and the tool may have run."""


class HttpRefusal(httpx2.RequestError):
    """Carries a refusal through the SDK, which fails only the one request for an error of this type."""

    def __init__(self, refusal: Refused, request: httpx2.Request) -> None:
        super().__init__(str(refusal), request=request)
        self.refusal = refusal


def failure_of(error: BaseException) -> Failure:
    """Classify an error that the SDK raised."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__ is not None:
        error = error.__cause__
    text = clip(clean(" ".join(str(error).split())) or type(error).__name__, 500)
    match error:
        case HttpRefusal():
            return error.refusal
        # A GET that cannot connect was an attempt to resume the answer to a call that was sent.
        case httpx2.RequestError() if isinstance(error, _NO_CONNECTION) and error.request.method == "POST":
            return NotSent(f"cannot connect: {text}")
        case SessionNotFoundError() | MCPError(code=types.UNSUPPORTED_PROTOCOL_VERSION):
            return SessionGone(text)
        case MCPError() if error.code in _REFUSAL_CODES:
            return Refused(text)
    return Lost(text)
