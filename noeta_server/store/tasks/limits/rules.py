"""One limit as it is stored, and what it has learned about the size of its model's calls."""

import hashlib
import math

import msgspec
from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_client.contract.text import to_json
from noeta_client.contract.usage import input_tokens
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import limits

MODEL, AGENT = "model", "agent"
# After a provider's pause, this many calls may run at once, and the number doubles each second.
_CALLS_AFTER_PAUSE = 4
RECOVERY_S = 15.0
# Until a call has been measured, guess high: a low guess would let a burst pass the provider's quota.
_FIRST_EXCESS, _FIRST_OUTPUT = 1.0, 4096
# A provider adds tokens to every request, which must not look like a large error in a small estimate.
_FRAMING_TOKENS = 100

_OF_SUBJECT = Statement(
    select(limits).where(limits.c.namespace == arg(0), limits.c.kind == arg(1), limits.c.subject == arg(2))
)


class Rule(msgspec.Struct):
    """A row of `limits`. A cap of 0 is no cap.

    A row with no cap at all holds a provider's pause, or lets the waiters of a deleted limit go.
    """

    id: str
    namespace: str
    kind: str
    subject: str
    per: str
    tpm: int = 0
    rpm: int = 0
    concurrency: int = 0
    paused_until: float | None = None
    # The share by which real input has lately passed its estimate, and the size of recent replies.
    input_excess: float | None = None
    likely_output: float | None = None

    @property
    def has_caps(self) -> bool:
        return bool(self.tpm or self.rpm or self.concurrency)

    @property
    def flags(self) -> list[str]:
        """What names it on the command line."""
        return [f"--{self.kind}", self.subject, *(["--per", self.per] if self.per else [])]

    def is_paused(self, now: float) -> bool:
        return self.paused_until is not None and now < self.paused_until

    def most_at_once(self, now: float) -> float:
        most = self.concurrency or math.inf
        if self.paused_until is None or now > self.paused_until + RECOVERY_S:
            return most
        return 0 if self.is_paused(now) else min(most, _CALLS_AFTER_PAUSE * 2 ** (now - self.paused_until))

    def tokens_for(self, estimate: int, most_output: int) -> int:
        """What to reserve for a call. It is at most the whole allowance, so that the call can run alone."""
        excess = _FIRST_EXCESS if self.input_excess is None else self.input_excess
        output = _FIRST_OUTPUT if self.likely_output is None else self.likely_output
        tokens = estimate + excess * (estimate + _FRAMING_TOKENS) + min(output, most_output or math.inf)
        return min(math.ceil(tokens), self.tpm)

    def learn(self, estimate: int, usage: pb.Usage) -> None:
        excess = max(input_tokens(usage) - estimate, 0) / (estimate + _FRAMING_TOKENS)
        self.input_excess = _recent_high(self.input_excess, excess)
        self.likely_output = _recent_high(self.likely_output, usage.output)

    def describe(self, value: str) -> str:
        """Name the limit, as it applies to the tasks that have this value of its label."""
        caps = (self.tpm, "tokens a minute"), (self.rpm, "calls a minute"), (self.concurrency, "at once")
        amounts = ", ".join(f"{cap:,} {unit}" for cap, unit in caps if cap)
        share = (
            "" if not self.per else f" for {self.per}={value}" if value else f" for tasks with no {self.per}"
        )
        return f"the limit on the {self.kind} {self.subject!r}{share}" + (f" ({amounts})" if amounts else "")


def _recent_high(before: float | None, sample: float) -> float:
    """Rise to a larger sample at once, and sink towards smaller ones slowly."""
    return sample if before is None else max(sample, 0.9 * before + 0.1 * sample)


def id_for(*parts: str) -> str:
    """A key of fixed length, since names together may be too long for an index."""
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:32]


def new_rule(namespace: str, kind: str, subject: str, per: str = "") -> Rule:
    return Rule(id_for(namespace, kind, subject, per), namespace, kind, subject, per)


def read_rules(db: AnyConnection, namespace: str, kind: str, subject: str) -> list[Rule]:
    """The limits on one model or agent, in the order in which a task passes them.

    The one that all tasks share comes last, so that a task which waits for its own tenant's takes none of it.
    """
    found = [Rule(*row) for row in _OF_SUBJECT.rows(db, namespace, kind, subject)]
    return sorted(found, key=lambda rule: (not rule.per, rule.per))
