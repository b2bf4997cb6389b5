"""A pool is one limit's allowance for one value of its label: what has been used of it, and what is held."""

import math

import msgspec
from sqlalchemy import delete, func, select

from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import limit_holds, limit_pools
from noeta_server.store.tasks.limits.holds import HAS_ROOM, TICKET
from noeta_server.store.tasks.limits.pacing import WINDOW_S, keeps_pace
from noeta_server.store.tasks.limits.rules import RECOVERY_S, Rule, id_for
from noeta_server.store.txn.batch import Batch

# A pool that has waiters is looked at this often, even if nothing is known to have changed.
RECHECK_S = 5.0
# And this often while only the pace, or the recovery from a pause, holds them.
_SOON_S = 0.25
# This share of the tokens is kept for calls that turn out larger than their reservations.
_HEADROOM = 0.01

_USE = msgspec.msgpack.Decoder(dict[int, tuple[int, int]])
_READ = Statement(select(limit_pools.c.used, limit_pools.c.due_at).where(limit_pools.c.id == arg(0)))
_HELD = Statement(
    select(limit_holds.c.state, limit_holds.c.since, func.count(), func.sum(limit_holds.c.tokens))
    .where(limit_holds.c.pool == arg(0), HAS_ROOM)
    .group_by(limit_holds.c.state, limit_holds.c.since)
)
_DELETE = Statement(delete(limit_pools).where(limit_pools.c.id == arg(0)))
_INSERT = insert_into(limit_pools)


class Pool:
    """Use is counted over a sliding minute.

    Calls that keep to that also keep to a token bucket or to fixed minutes of the same size.
    """

    def __init__(self, db: AnyConnection, rule: Rule, value: str, now: float) -> None:
        self.id, self.rule, self.value, self._now = id_for(rule.id, value), rule, value, now
        self._stored = tuple(_READ.first(db, self.id) or ())
        # Tokens and calls, by the second at which they stop counting.
        self._used: dict[int, tuple[int, int]] = {}
        for until, (tokens, calls) in _USE.decode(self._stored[0]).items() if self._stored else ():
            # Use that lies far ahead was recorded before the clock was set back.
            self.charge(now if until > now + 2 * WINDOW_S else until - WINDOW_S, tokens, calls)
        self.holders = self.tickets = self.reserved = self.ticket_tokens = 0
        # The tokens and calls that are reserved, by when they were.
        self._held: dict[float, tuple[int, int]] = {}
        for state, since, count, tokens in _HELD.rows(db, self.id):
            self.count_holds(state, since, int(tokens), count)
        # When its waiters should next be looked at. It is None if it has none.
        self.due_at: float | None = self._stored[1] if self._stored else None

    @property
    def tokens(self) -> int:
        return self.reserved + sum(tokens for tokens, _ in self._used.values())

    @property
    def calls(self) -> int:
        return self.holders + sum(calls for _, calls in self._used.values())

    def count_holds(self, state: int, since: float, tokens: int, count: int) -> None:
        """Count tickets or running holds. Negative amounts take them away."""
        self.holders += count
        self.reserved += tokens
        if state == TICKET:
            self.tickets += count
            self.ticket_tokens += tokens
        before = self._held.get(since, (0, 0))
        self._held[since] = before[0] + tokens, before[1] + count

    def outpaced_cap(self, tokens: int) -> str | None:
        """The name of a cap that a backlog would spend too early with a call of this size."""
        rule, now = self.rule, self._now
        aged = [(now - since, use) for since, use in self._held.items()]
        aged += [(now + WINDOW_S - until, use) for until, use in self._used.items()]
        if rule.rpm and not keeps_pace(rule.rpm, 1, ((age, use[1]) for age, use in aged)):
            return "rpm"
        most = rule.tpm * (1 - _HEADROOM)
        if rule.tpm and not keeps_pace(most, tokens, ((age, use[0]) for age, use in aged)):
            return "tpm"
        return None

    def full_cap(self, tokens: int) -> str | None:
        """The name of a cap that has no room for a call of this size."""
        rule = self.rule
        if self.holders + 1 > rule.most_at_once(self._now):
            return "concurrency"
        if rule.rpm and self.calls >= rule.rpm:
            return "rpm"
        if rule.tpm and self.tokens and self.tokens + tokens > rule.tpm * (1 - _HEADROOM):
            return "tpm"
        return None

    def has_room(self, tokens: int) -> bool:
        return not self.full_cap(tokens)

    def charge(self, at: float, tokens: int = 0, calls: int = 0) -> None:
        """Count use for the minute that follows `at`."""
        if (until := math.ceil(at + WINDOW_S)) > self._now and (tokens or calls):
            before = self._used.get(until, (0, 0))
            self._used[until] = min(before[0] + tokens, 2**53), before[1] + calls

    def check_later(self, *, soon: bool = False) -> None:
        """Have the waiters looked at when time alone may have made room."""
        times = [self._now + (_SOON_S if soon else RECHECK_S), *self._used]
        if (paused_until := self.rule.paused_until) is not None and self._now <= paused_until + RECOVERY_S:
            times.append(paused_until if paused_until > self._now else self._now + _SOON_S)
        self.due_at = min(times)

    def save(self, batch: Batch) -> None:
        state = msgspec.msgpack.encode(self._used), self.due_at
        if state != self._stored:
            batch.db.defer(_DELETE, (self.id,))
            # The row is kept for as long as it has use to remember, and while tasks hold or wait.
            keep_until = max(self._used, default=self._now) + WINDOW_S
            batch.db.defer(_INSERT, (self.id, self.rule.id, self.value.encode(), *state, keep_until))
            self._stored = state
