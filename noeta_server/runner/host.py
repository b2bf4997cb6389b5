"""What the tasks of one runner share, and what it needs from each thing that it hosts."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from noeta_client import v1 as pb
from noeta_server.kernel.agent.reducers import Folding
from noeta_server.runner.live import Publisher
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.pickup import Folded
from noeta_server.runner.settings import RunnerSettings


@dataclass(frozen=True)
class Host:
    settings: RunnerSettings
    # Both are absolute, with links resolved.
    home: Path
    workspace: Path
    publisher: Publisher


class Program(Protocol):
    info: pb.AgentInfo
    folding: Folding

    def drive(self, host: Host, log: ClaimedLog, folded: Folded) -> Awaitable[None]:
        """Advance the task until it gives its claim back, or until `log.draining`."""


# Connects what the programs need, until the stack is closed, and returns them by name.
LoadPrograms = Callable[[AsyncExitStack], Awaitable[Mapping[str, Program]]]
