"""A workflow run while a runner holds it: what the parts of its driver share."""

from typing import Any

from noeta_client import v1 as pb
from noeta_server.kernel.workflow.state import RunState
from noeta_server.programs.workflow.replay import Replay
from noeta_server.runner.log import ClaimedLog


def record(**kind: Any) -> pb.Event:
    # Nested constructors would copy the message once for each level.
    event, [(name, message)] = pb.Event(), kind.items()
    getattr(event.extension_recorded.workflow, name).CopyFrom(message)
    return event


class Run:
    def __init__(self, log: ClaimedLog[RunState], version: str, replay: Replay) -> None:
        self.log, self.state, self.version, self.replay = log, log.state, version, replay
        self.outstanding = replay.outstanding

    def stage(self, **kind: Any) -> None:
        self.log.stage((record(**kind),))

    def record_input(self) -> None:
        """This goes ahead of the replay's other records, and marks the log as one with numbered calls."""
        if (decoded := self.replay.decoded) is not None:
            self.replay.decoded = None
            self.stage(input_decoded=decoded)

    @property
    def next_number(self) -> int:
        return len(self.state.calls) + 1

    def now(self) -> float:
        return self.log.link.now()

    def after(self, seconds: float | None) -> float | None:
        return None if seconds is None else self.now() + seconds
