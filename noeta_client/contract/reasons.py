"""The one reader of a failure's text, which a log stores as "reason: detail"."""

from noeta_client import v1 as pb

# A reason is a short name. The limit keeps a long error from being sent twice in one response.
_REASON_CHARS = 256


def failure_reason(status: int, error: str) -> str:
    """The reason of a failed task or turn, such as "llm_error". It is empty if the error names none."""
    if status == pb.TASK_STATUS_CANCELLED:
        # The error of a cancelled task is whatever the person who cancelled it wrote.
        return ""
    reason, has_detail, _ = error.partition(": ")
    return reason if len(reason) <= _REASON_CHARS and (has_detail or reason.isidentifier()) else ""
