"""A task's log that commits nowhere, and stops its program before anything would start."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from typing import TypeVar, cast

from noeta_client import v1 as pb
from noeta_server.kernel.task.state import TaskState
from noeta_server.runner.appender import Appender
from noeta_server.runner.link import Link
from noeta_server.runner.log import ClaimedLog

_State = TypeVar("_State", bound=TaskState)
# A program that records this much without waiting is in a loop, and would fill the memory.
_MOST_EVENTS = 100_000


class Stopped(Exception):
    """What comes next depends on something that a check must not do, or cannot know."""

    def __init__(self, intent: Sequence[pb.Event] = ()) -> None:
        self.intent = intent


class DryLog(ClaimedLog[_State]):
    """A runner acts only on an intent that has committed. No intent commits here, so nothing starts."""

    def __init__(self, claimed: pb.ClaimedTask, link: Link) -> None:
        # Only `_submit` uses the appender.
        super().__init__(claimed, link, cast(Appender, None))
        # Everything that the program has staged.
        self.results: list[pb.Event] = []

    def stage(self, results: Iterable[pb.Event]) -> None:
        results = list(results)
        super().stage(results)
        self.results += results
        if len(self.results) > _MOST_EVENTS:
            raise Stopped

    def _submit(
        self, results: list[bytes], intent: Sequence[pb.Event], rest: pb.AppendEntry | None
    ) -> Awaitable[pb.AppendResult]:
        # A commit with nothing in it asks for more of the inbox than the store has sent.
        if intent or not (results or rest):
            raise Stopped(intent)
        return asyncio.sleep(0, pb.AppendResult(last_seq=self.committed + len(results), held=True))
