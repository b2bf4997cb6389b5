"""What waiting for a task returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeVar, cast, overload

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_client.codec.form import enum_names
from noeta_client.typed.reader import read_answer

T = TypeVar("T")
Status = Literal["done", "failed", "cancelled", "waiting"]
TurnStatus = Literal["queued", "running", "asking", "done", "failed", "stopped"]


@dataclass(frozen=True, slots=True)
class Outcome:
    """Where a task stands once it has ended or needs a person."""

    task_id: str
    status: Status
    answer: str = ""
    # Why the task, or its last turn, failed.
    error: str = ""
    # Open approvals and questions in the task and its descendants.
    pending: list[pb.PendingRequest] = field(default_factory=list)
    last_seq: int = 0
    # Set when the task or a descendant waits on a spent budget: which one, and how to raise it.
    over_budget: str = ""
    # Set when the task or a descendant is blocked. Its `task_id` is the one to resume.
    blocked: pb.Blocked | None = None
    # The name that starts `error`, such as "llm_error". It is empty unless the task or its last turn failed.
    reason: str = ""
    # The tools whose calls were denied, if that is what ended the last turn. It then has no answer.
    declined: list[str] = field(default_factory=list)
    # Set only when the outcome is that of a message's turn, which was named by its `message_id`.
    turn_status: TurnStatus | None = None

    @overload
    def output(self, kind: type[T]) -> T: ...
    @overload
    def output(self, kind: object) -> Any: ...
    def output(self, kind: object) -> Any:
        """The answer, validated as that type. Raises ValueError if there is none or it does not fit."""
        if self.error or (self.status != "done" and not self.answer):
            raise ValueError(f"task {self.task_id} has no answer: {self.error or self.status}")
        return read_answer(self.answer, kind)

    @classmethod
    def from_message(cls, message: pb.Outcome) -> Self:
        status = cast(Status, status_word(message.status))
        return cls(
            message.task_id,
            status,
            message.answer,
            message.error,
            list(message.pending),
            message.last_seq,
            message.over_budget,
            message.blocked if message.HasField("blocked") else None,
            reason=message.reason,
            declined=list(message.declined),
            turn_status=cast(TurnStatus | None, enum_names(pb.TurnStatus.DESCRIPTOR)[message.turn_status]),
        )

    def to_message(self) -> pb.Outcome:
        return pb.Outcome(
            task_id=self.task_id,
            status=pb.TaskStatus.Value(f"TASK_STATUS_{self.status.upper()}"),
            answer=self.answer,
            error=self.error,
            reason=self.reason,
            declined=self.declined,
            pending=self.pending,
            last_seq=self.last_seq,
            over_budget=self.over_budget,
            blocked=self.blocked,
            turn_status=pb.TurnStatus.Value(f"TURN_STATUS_{(self.turn_status or 'unspecified').upper()}"),
        )
