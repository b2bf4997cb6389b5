"""What a check can find out about one task."""

import enum
from collections import defaultdict
from dataclasses import dataclass, field

from noeta_client import v1 as pb
from noeta_client.contract.usage import add_usage, tokens_in
from noeta_server.kernel.task.usage import Meter


class Verdict(enum.StrEnum):
    """The most serious comes first."""

    BLOCKS = "blocks"
    STAYS_BLOCKED = "stays_blocked"
    UNCHECKED = "unchecked"
    FAILS = "fails"
    MAY_BLOCK = "may_block"
    FREED = "freed"
    REDOES = "redoes"
    LOSES_TOOL = "loses_tool"
    # Tasks with the remaining verdicts are only counted.
    UNAFFECTED = "unaffected"
    PINNED = "pinned"
    OTHER_AGENT = "other_agent"
    OTHER_QUEUE = "other_queue"

    @property
    def is_listed(self) -> bool:
        return self not in (Verdict.UNAFFECTED, Verdict.PINNED, Verdict.OTHER_AGENT, Verdict.OTHER_QUEUE)


@dataclass
class Work:
    """Recorded work that a deploy would throw away, and so probably pay for again."""

    steps: int = 0
    tasks: int = 0
    model_calls: int = 0
    usage: defaultdict[str, pb.Usage] = field(default_factory=lambda: defaultdict(pb.Usage))
    # None if the store has no price for one of the models.
    usd: float | None = 0.0

    @property
    def tokens(self) -> int:
        return sum(map(tokens_in, self.usage.values()))

    def count(self, event: pb.Event, meter: Meter) -> None:
        """`meter` must have read the earlier events of the same log that are being counted."""
        self.model_calls += event.HasField("model_called")
        self.steps += event.HasField("tool_started")
        self.steps += event.extension_recorded.workflow.step_started.attempt == 1
        if spent := meter.read(event):
            add_usage(self.usage[spent[0]], spent[1])

    def add(self, more: "Work") -> None:
        self.steps += more.steps
        self.tasks += more.tasks
        self.model_calls += more.model_calls
        for model, usage in more.usage.items():
            add_usage(self.usage[model], usage)
        self.usd = None if self.usd is None or more.usd is None else self.usd + more.usd


@dataclass
class Finding:
    task: pb.Task
    verdict: Verdict = Verdict.UNAFFECTED
    message: str = ""
    # Set with BLOCKS and STAYS_BLOCKED.
    cause: pb.BlockCause.ValueType = pb.BLOCK_CAUSE_UNSPECIFIED
    again: Work = field(default_factory=Work)
    lost_tools: list[str] = field(default_factory=list)

    def note(self, verdict: Verdict, message: str) -> None:
        """A task keeps the first of its most serious verdicts."""
        order = list(Verdict)
        if order.index(verdict) < order.index(self.verdict):
            self.verdict, self.message = verdict, message
