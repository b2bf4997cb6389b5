"""Why a runner breaks off what it is doing for a task, be that an agent or a workflow."""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, clip
from noeta_server.kernel.task.events import ERROR_CHARS


class Interrupted(Exception):
    """A cancel cut an effect short. The next commit fetches it."""


class NeedsOwnProcess(Exception):
    """A suspect task is about to start an unsafe effect, which the suspects beside it might cut short."""


class Blocked(Exception):
    """The task must wait for its code to be mended, or for a person. Whatever is staged is committed."""

    def __init__(
        self, cause: pb.BlockCause.ValueType, message: str, conflicts: Sequence[pb.Conflict] = ()
    ) -> None:
        super().__init__(message)
        self.why = pb.Blocked(cause=cause, message=clip(clean(message), ERROR_CHARS), conflicts=conflicts)
