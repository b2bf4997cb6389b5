"""What a runner needs of each thing that it hosts, and what it gives to all of them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from noeta_client import v1 as pb
from noeta_server.kernel.task.state import TaskState
from noeta_server.runner.live import Publisher
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.settings import RunnerSettings

_State = TypeVar("_State", bound=TaskState)


@dataclass(frozen=True)
class Environment:
    settings: RunnerSettings
    # Both are absolute, with links resolved.
    home: Path
    workspace: Path
    publisher: Publisher
    # Limits the tasks that sit out a short wait for a retry on their claims, so that an outage at one
    # provider leaves slots for the tasks of the others.
    retry_holds: asyncio.Semaphore


class Memory(Protocol):
    """Whatever a program keeps for a task between two claims, such as a suspended workflow."""

    @property
    def size(self) -> int:
        """About how many bytes the task holds, its state included."""

    def close(self) -> None: ...


@dataclass
class LoadedTask(Generic[_State]):
    """A task's folded log, and what is worth keeping with it while the task waits."""

    state: _State
    # The seq of its newest snapshot.
    saved_seq: int = 0
    memory: Memory | None = None
    # This tells it from a later task that has the same id.
    log_id: str = ""
    # The agent whose code folded it. After a hand-off, the log is folded again for the new one.
    agent: str = ""

    def close(self) -> None:
        if self.memory is not None:
            self.memory.close()
            self.memory = None


class Program(ABC, Generic[_State]):
    """An agent or a workflow. It folds a task's log, and turns the state into the next effects."""

    info: pb.AgentInfo
    state_type: type[_State]
    apply: Callable[[_State, pb.Event], None]
    # It changes whenever `apply` might fold a log differently, other than by a change to the kernel.
    fold_version: str = ""

    @abstractmethod
    def drive(
        self, environment: Environment, log: ClaimedLog[_State], task: LoadedTask[_State]
    ) -> Awaitable[None]:
        """Advance the task until it gives its claim back, or until `log.draining`."""

    @abstractmethod
    def close_effects(self, state: _State, cause: str) -> list[pb.Event]:
        """A result for each effect that has none, for when the task is ended from outside the program."""


def name_versions(programs: Mapping[str, Program[Any]], build: str, reload_id: str = "") -> None:
    """A build's name, if there is one, takes the place of each program's own version."""
    for program in programs.values():
        program.info.version = build or program.info.version
        # A pinned task could never again find a version that ends in a reload's id.
        if reload_id and not program.info.pinned:
            program.info.version += f"+{reload_id}"


# Connects what the programs need, until the stack is closed, and returns them by name.
LoadPrograms = Callable[[AsyncExitStack], Awaitable[Mapping[str, Program[Any]]]]
