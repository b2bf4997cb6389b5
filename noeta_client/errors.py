"""One exception for each ErrorReason. Servers raise the same classes that clients catch."""

from typing import ClassVar

from grpc import StatusCode

from noeta_client import v1 as pb

DOMAIN = "noeta"
_PREFIX = "ERROR_REASON_"


class NoetaError(Exception):
    """The root of every error from a Noeta call. Its text is one line that says what to do."""

    reason: ClassVar[str] = "INTERNAL"
    code: ClassVar[StatusCode] = StatusCode.INTERNAL

    def failure(self) -> pb.Failure:
        return pb.Failure(reason=pb.ErrorReason.Value(_PREFIX + self.reason), message=str(self))


class BadToken(NoetaError):
    """The token is missing, unknown or revoked."""

    reason, code = "BAD_TOKEN", StatusCode.UNAUTHENTICATED


class Forbidden(NoetaError):
    """The token's role does not allow the call."""

    reason, code = "FORBIDDEN", StatusCode.PERMISSION_DENIED


class InvalidRequest(NoetaError):
    """The request is malformed; sending it again cannot help."""

    reason, code = "INVALID_REQUEST", StatusCode.INVALID_ARGUMENT


class TooLarge(NoetaError):
    """The request is past a size limit."""

    reason, code = "TOO_LARGE", StatusCode.INVALID_ARGUMENT


class TaskNotFound(NoetaError):
    """The namespace has no such task."""

    reason, code = "TASK_NOT_FOUND", StatusCode.NOT_FOUND


class AgentNotFound(NoetaError):
    """No runner has registered that agent."""

    reason, code = "AGENT_NOT_FOUND", StatusCode.NOT_FOUND


class BlobNotFound(NoetaError):
    """The namespace has no such blob."""

    reason, code = "BLOB_NOT_FOUND", StatusCode.NOT_FOUND


class ScheduleNotFound(NoetaError):
    """The namespace has no such schedule."""

    reason, code = "SCHEDULE_NOT_FOUND", StatusCode.NOT_FOUND


class TaskEnded(NoetaError):
    """The task takes no more posts; fork it to go on."""

    reason, code = "TASK_ENDED", StatusCode.FAILED_PRECONDITION


class TaskLive(NoetaError):
    """A tree cannot be deleted until all of it has ended."""

    reason, code = "TASK_LIVE", StatusCode.FAILED_PRECONDITION


class NotBlocked(NoetaError):
    """Only a blocked task can be resumed."""

    reason, code = "NOT_BLOCKED", StatusCode.FAILED_PRECONDITION


class NotRetryable(NoetaError):
    """The task has not failed, or cannot go on safely. The message says what to do instead."""

    reason, code = "NOT_RETRYABLE", StatusCode.FAILED_PRECONDITION


class CallNotFound(NoetaError):
    """The task has no such call whose outcome is unknown."""

    reason, code = "CALL_NOT_FOUND", StatusCode.NOT_FOUND


class DedupeConflict(NoetaError):
    """The dedupe key was used with other content."""

    reason, code = "DEDUPE_CONFLICT", StatusCode.ALREADY_EXISTS


class InboxFull(NoetaError):
    """The task has too many unread items."""

    reason, code = "INBOX_FULL", StatusCode.RESOURCE_EXHAUSTED


class RequestNotFound(NoetaError):
    """The task never made that request."""

    reason, code = "REQUEST_NOT_FOUND", StatusCode.NOT_FOUND


class TurnNotFound(NoetaError):
    """The task has no message with that id."""

    reason, code = "TURN_NOT_FOUND", StatusCode.NOT_FOUND


class AlreadyAnswered(NoetaError):
    """The request has a different answer."""

    reason, code = "ALREADY_ANSWERED", StatusCode.ALREADY_EXISTS


class RequestClosed(NoetaError):
    """The request expired, or its call ended."""

    reason, code = "REQUEST_CLOSED", StatusCode.FAILED_PRECONDITION


class ClaimLost(NoetaError):
    """The task has a newer owner; stop work on it."""

    reason, code = "CLAIM_LOST", StatusCode.FAILED_PRECONDITION


class SeqConflict(NoetaError):
    """The log is not where the append expected it."""

    reason, code = "SEQ_CONFLICT", StatusCode.ABORTED


class Unavailable(NoetaError):
    """The store or its database is down; the request is safe to resend."""

    reason, code = "UNAVAILABLE", StatusCode.UNAVAILABLE


class Overloaded(NoetaError):
    """The store has too much queued; resend after a pause."""

    reason, code = "OVERLOADED", StatusCode.RESOURCE_EXHAUSTED


class UnreadableLog(NoetaError):
    """Stored bytes cannot be decoded."""

    reason, code = "UNREADABLE_LOG", StatusCode.DATA_LOSS


class Internal(NoetaError):
    """A fault in the server."""

    reason, code = "INTERNAL", StatusCode.INTERNAL


BY_REASON = {kind.reason: kind for kind in NoetaError.__subclasses__()}


def from_failure(failure: pb.Failure) -> NoetaError:
    return BY_REASON[pb.ErrorReason.Name(failure.reason).removeprefix(_PREFIX)](failure.message)
