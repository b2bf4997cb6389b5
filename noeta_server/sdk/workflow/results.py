"""What a workflow's calls return and raise."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from noeta_client import v1 as pb

Output = TypeVar("Output", default=Any, covariant=True)


@dataclass(frozen=True)
class TaskResult(Generic[Output]):
    # Of its last attempt; empty if it never started.
    task_id: str
    # "done", "failed" or "cancelled".
    status: str
    answer: str = ""
    error: str = ""
    attempts: int = 0

    def read_with(self, read_answer: Callable[[str], object]) -> None:
        # This is no field, because the fields count when a result is an argument of a step.
        object.__setattr__(self, "_read_answer", read_answer)

    @cached_property
    def output(self) -> Output:
        """The answer as the agent's `output_type` or the workflow's return type. Raises TaskFailed."""
        if self.status != "done":
            raise TaskFailed(f"task {self.task_id} ended {self.status}, with no output: {self.error}", self)
        return cast(Output, getattr(self, "_read_answer", str)(self.answer))


class WaveResults(list[TaskResult[Output]]):
    """One result for each task, in plan order."""

    def __init__(self, results: Iterable[TaskResult[Output]], coverage: pb.Coverage) -> None:
        super().__init__(results)
        self.coverage = coverage


@dataclass(frozen=True)
class Approval:
    """True if the person allowed it."""

    allowed: bool
    # The name of the token that answered, or "deadline".
    by: str
    message: str

    def __bool__(self) -> bool:
        return self.allowed


class WaveFailed(Exception):
    """A wave fell short of its policy."""

    def __init__(self, message: str, results: WaveResults) -> None:
        super().__init__(message)
        self.results = results


class TaskFailed(Exception):
    """An awaited task did not end `done`."""

    def __init__(self, message: str, result: TaskResult) -> None:
        super().__init__(message)
        self.result = result


class StepFailed(Exception):
    """A step raised or was cut short. If `unknown`, it may have had its effect."""

    def __init__(self, message: str, *, unknown: bool) -> None:
        super().__init__(message)
        self.unknown = unknown


class NeedsHuman(Exception):
    """An unattended run asked for an approval."""
