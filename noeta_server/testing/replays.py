"""Replaying a task whenever it has waited, and failing the test if a replay differs."""

from collections.abc import Sequence
from typing import Any, ClassVar

from noeta_client import v1 as pb
from noeta_server.kernel.workflow.state import RunState
from noeta_server.runner.log import ClaimedLog

# The code cannot change while a stack is up, so these can only mean that it does not repeat itself.
_CAUSES = (pb.BLOCK_CAUSE_REPLAY_CONFLICT, pb.BLOCK_CAUSE_REPLAY_ERROR, pb.BLOCK_CAUSE_NONDETERMINISTIC)


class Nondeterministic(AssertionError):
    """A workflow did something else when it was replayed."""


class Divergences:
    """The replays that have differed, and that the test has not yet been told of."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def note(self, workflow: str, blocked: pb.Blocked) -> None:
        self._found.append(f"The workflow {workflow} differs when it is replayed: {blocked.message}")

    def check(self) -> None:
        found, self._found = self._found, []
        if found:
            advice = "Take time, randomness and I/O from ctx.now, ctx.random and ctx.step."
            raise Nondeterministic("\n".join([*dict.fromkeys(found), advice]))


class ReplayingLog(ClaimedLog[Any]):
    """Every wait gives the claim back, however short it is, and the runner then forgets the task."""

    hold_s = 0.0
    keeps_state = False
    # Each stack sets this on a subclass of its own.
    divergences: ClassVar[Divergences]

    def load(self, state: Any, apply: Any) -> None:
        super().load(state, apply)
        self._calls_replayed = len(state.calls) if isinstance(state, RunState) else 0

    def before_ending(self) -> None:
        """A run ends only on a replay that made no new call, so even one that never waits is replayed."""
        self.draining = self.draining or len(self.state.calls) > self._calls_replayed

    async def commit(self, intent: Sequence[pb.Event] = (), **options: Any) -> pb.AppendResult:
        # This is noted ahead of the commit, since a client may hear of the block before the runner does.
        if intent and (blocked := intent[-1].waiting.blocked).cause in _CAUSES:
            self.divergences.note(self.state.created.agent, blocked)
        return await super().commit(intent, **options)
