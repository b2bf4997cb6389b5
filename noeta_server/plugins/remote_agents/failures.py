"""What a failed call says about whether the remote agent acted on it."""

import grpc
import httpx2
from a2a.client.errors import A2AClientError
from a2a.utils.errors import A2AError, InternalError, InvalidAgentResponseError, TaskNotFoundError

_BUSY = (408, 425, 429, 503)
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


class Refused(RemoteError):
    """The call was not taken, and the same one would be refused again."""


class NoSuchTask(Refused):
    pass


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
        return Unavailable if status in _BUSY else Refused if status < 500 else Broken
    if isinstance(cause, grpc.aio.AioRpcError):
        if cause.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            # Only its words tell gRPC's own size limit from a server that is busy.
            return TooLarge if "larger than max" in (cause.details() or "") else Unavailable
        # UNAVAILABLE is also what a call gets when its server dies half-way through it.
        return Refused if cause.code() in _REFUSING_CODES else Broken
    unclear = A2AClientError | InternalError | InvalidAgentResponseError
    return Refused if isinstance(error, A2AError) and not isinstance(error, unclear) else Broken


def words_of(error: Exception) -> str:
    if isinstance(cause := error.__cause__, httpx2.HTTPStatusError) and isinstance(error, A2AClientError):
        reply = cause.response
        advice = ", and redirects are not followed" if reply.is_redirect else ""
        return f"{reply.url} answered HTTP {reply.status_code} {reply.reason_phrase}{advice}"
    return " ".join(str(error).split()) or type(error).__name__
