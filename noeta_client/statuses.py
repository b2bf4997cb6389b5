"""A task's status as people and models read it."""

from noeta_client import v1 as pb


def status_word(status: pb.TaskStatus.ValueType) -> str:
    """TASK_STATUS_DONE is "done"."""
    return pb.TaskStatus.Name(status).removeprefix("TASK_STATUS_").lower()
