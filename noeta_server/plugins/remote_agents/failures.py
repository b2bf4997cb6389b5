"""What a failed call says about whether the remote agent acted on it."""

import grpc
import httpx2
from a2a.client.errors import A2AClientError
from a2a.utils.errors import A2AError, InternalError, InvalidAgentResponseError, TaskNotFoundError

_BUSY = (425, 429)
# A proxy also gives these after it has passed a request on, so they do not show that nothing started.
_NO_SERVER = (408, 502, 503, 504)
_ADVICE = {401: "; check the token", 403: "; check what the token may do", 404: "; check the url"}
_REFUSING_CODES = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNIMPLEMENTED,
)


class RemoteError(Exception):
    """Its message holds no credentials."""


class Unavailable(RemoteError):
    """The call was not taken, and a later one may be."""


class Broken(RemoteError):
    """The call may have been taken, but no result came."""


class Unanswered(Broken):
    """Nothing came from the server itself, which may be down."""


class Refused(RemoteError):
    """The call was not taken, and the same one would be refused again."""


class NoSuchTask(Refused):
    """The server does not know the task."""


class TooLarge(RemoteError):
    """The reply is past the limit."""


def kind_of(error: Exception) -> type[RemoteError]:
    """The SDK keeps the transport's own error as the cause."""
    cause = error.__cause__
    if isinstance(error, RemoteError):
        return type(error)
    if isinstance(error, TaskNotFoundError):
        return NoSuchTask
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return Unavailable
    if isinstance(cause, httpx2.HTTPStatusError):
        status = cause.response.status_code
        if status in _NO_SERVER:
            return Unanswered
        return Unavailable if status in _BUSY else Refused if status < 500 else Broken
    if isinstance(error, TimeoutError) or isinstance(cause, httpx2.TransportError):
        return Unanswered
    if isinstance(cause, grpc.aio.AioRpcError):
        if cause.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            # Only its words tell gRPC's own size limit from a server that is busy.
            return TooLarge if "larger than max" in (cause.details() or "") else Unavailable
        # UNAVAILABLE is also what a call gets when its server dies half-way through it.
        if cause.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            return Unanswered
        return Refused if cause.code() in _REFUSING_CODES else Broken
    unclear = A2AClientError | InternalError | InvalidAgentResponseError
    return Refused if isinstance(error, A2AError) and not isinstance(error, unclear) else Broken


def words_of(error: Exception) -> str:
    if isinstance(cause := error.__cause__, httpx2.HTTPStatusError) and isinstance(error, A2AClientError):
        reply = cause.response
        advice = ", and redirects are not followed" if reply.is_redirect else ""
        advice = _ADVICE.get(reply.status_code, advice)
        return f"{reply.url} answered HTTP {reply.status_code} {reply.reason_phrase}{advice}"
    return " ".join(str(error).split()) or type(error).__name__
