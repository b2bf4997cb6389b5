"""What every log folds to. Each program's state adds its own fields to these."""

import msgspec

from noeta_client import v1 as pb
from noeta_server.kernel.task.scope import Scope


class DamagedLog(Exception):
    """The log breaks a rule that every writer keeps."""


class NewerLog(Exception):
    """The log holds something that only a later release understands."""


class Child(msgspec.Struct):
    call_id: str
    background: bool
    ended: pb.ChildEnded | None = None
    # The scope in which it was spawned, and in which its report is read.
    scope: Scope | None = None


class Timer(msgspec.Struct):
    at: float
    text: str
    # The seq of the record that set it.
    seq: int
    scope: Scope | None = None


class TaskState(msgspec.Struct):
    task_id: str
    created: pb.TaskCreated = msgspec.field(default_factory=pb.TaskCreated)
    config: pb.TaskConfig = msgspec.field(default_factory=pb.TaskConfig)
    # The scope that the task was created with, and the scope of its newest turn or of its run.
    own_scope: Scope = Scope()
    scope: Scope = Scope()
    seq: int = 0
    # The seq of the last inbox item that the log has taken.
    inbox_through: int = 0
    children: dict[str, Child] = {}
    spawns: int = 0
    timers: dict[str, Timer] = {}
    cancel: pb.Cancel | None = None
    # What the newest Waiting said, if it blocked the task.
    blocked: pb.Blocked | None = None
    ended: pb.TaskEnded | None = None

    def snapshot_cost(self) -> int:
        """About how many events could be folded in the time that saving this state takes."""
        return 0

    def untyped_part(self) -> object:
        """Whatever users' code has put in the state. A snapshot is made only if that is plain data."""
        return None
