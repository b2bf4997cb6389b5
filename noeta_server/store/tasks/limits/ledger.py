"""The changes that one operation makes to pools: taking room, waiting for it, and giving it back."""

from collections.abc import Iterable

from msgspec.structs import astuple, replace
from sqlalchemy import delete, func, select

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json
from noeta_client.contract.usage import input_tokens
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import HELD_BACK, limits
from noeta_server.store.tasks.limits import holds, pacing
from noeta_server.store.tasks.limits.holds import RUNNING, TICKET, WAITING, Hold
from noeta_server.store.tasks.limits.pools import Pool
from noeta_server.store.tasks.limits.rules import AGENT, Rule, new_rule, read_rules
from noeta_server.store.tasks.placement import lifecycle
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

# A request is taken to reach its provider within this long of its commit.
_TRANSIT_S = 3.0
# The most waiters of one pool that one operation deals with. The janitor goes on with the rest.
_RELEASED_AT_ONCE = 32

_LOCK = Statement(select(func.pg_advisory_xact_lock(0x6E6C696D)))
_DELETE_RULE = Statement(delete(limits).where(limits.c.id == arg(0)))
_INSERT_RULE = insert_into(limits)


class Ledger:
    """Call `close` at the end of the operation."""

    def __init__(self, batch: Batch) -> None:
        if batch.db.dialect.name == "postgresql":
            # Stores take turns under one lock. With one for each limit, two transactions could deadlock.
            _LOCK.rows(batch.db)
        self._batch, self._now, self.db = batch, batch.now, batch.db
        self._rules: dict[tuple[str, str, str], list[Rule]] = {}
        self._stored: dict[str, tuple[object, ...]] = {}
        self._pools: dict[tuple[str, str], Pool] = {}
        # The pools that may have room for their waiters.
        self._freed: dict[str, Pool] = {}

    def rules(self, namespace: str, kind: str, subject: str) -> list[Rule]:
        if (name := (namespace, kind, subject)) not in self._rules:
            self._rules[name] = read_rules(self._batch.db, *name)
            self._stored.update((rule.id, astuple(rule)) for rule in self._rules[name])
        return self._rules[name]

    def rule(self, namespace: str, kind: str, subject: str, per: str = "") -> Rule:
        """Find a limit, or add it with no caps. Changes to it are saved."""
        rules = self.rules(namespace, kind, subject)
        if not (found := next((rule for rule in rules if rule.per == per), None)):
            rules.append(found := new_rule(namespace, kind, subject, per))
            rules.sort(key=lambda rule: (not rule.per, rule.per))
        self._batch.settings.limited.setdefault(namespace, set()).add((kind, subject))
        return found

    def pool(self, rule: Rule, value: str) -> Pool:
        if (rule.id, value) not in self._pools:
            self._pools[rule.id, value] = Pool(self._batch.db, rule, value, self._now)
        return self._pools[rule.id, value]

    def pools_over(self, task: TaskRow, kind: str, subject: str) -> list[Pool]:
        """The tasks that lack a limit's label share one pool of it."""
        labels = from_json(task.labels or "", {})
        return [
            self.pool(rule, labels.get(rule.per, "")) for rule in self.rules(task.namespace, kind, subject)
        ]

    def _pool_of(self, hold: Hold) -> Pool:
        return self.pool(self.rule(hold.namespace, hold.kind, hold.subject, hold.per), hold.value.decode())

    def acquire(
        self, task: TaskRow, pools: list[Pool], estimate: int = 0, most_output: int = 0
    ) -> Pool | None:
        """Get the task a ticket in each pool, or put it in line for one and return that pool.

        Every task takes pools in the same order and holds none past the one it waits for, so none deadlock.
        """
        batch, full = self._batch, None
        own = {hold.pool: hold for hold in holds.of_task(batch.db, task.key) if not hold.call}
        for pool in pools:
            rule, had = pool.rule, own.get(pool.id)
            if had:
                self.drop(had)
            if full:
                continue
            tokens = rule.tokens_for(estimate, most_output)
            if had and had.state != WAITING:
                fits = not rule.is_paused(self._now) and (tokens <= had.tokens or pool.has_room(tokens))
            else:
                fits = pool.due_at is None and pool.has_room(tokens) and not pool.outpaced_cap(tokens)
            hold = Hold(
                task_key=task.key,
                pool=pool.id,
                epoch=0,
                call=0,
                state=TICKET if fits else WAITING,
                namespace=task.namespace,
                task_id=task.id,
                tree_id=task.tree_id,
                kind=rule.kind,
                subject=rule.subject,
                per=rule.per,
                value=pool.value.encode(),
                estimate=estimate,
                most_output=most_output,
                tokens=tokens,
                since=self._now,
                rank=-task.priority,
            )
            if not fits:
                full, hold.place = (
                    pool,
                    had.place if had else holds.next_place(batch.db, pool.id, task, self._now),
                )
                if pool.due_at is None:
                    pool.check_later()
                # The line may now have another head, for which there is room.
                self.review(pool)
            self._add(pool, hold)
        return full

    def start(self, task: TaskRow, pools: Iterable[Pool], call: int = 0) -> None:
        """Use the task's tickets. `call` is the number of a model call."""
        by_id = {pool.id: pool for pool in pools}
        for hold in holds.of_task(self._batch.db, task.key):
            if hold.state == TICKET and (pool := by_id.get(hold.pool)):
                self.drop(hold)
                epoch = task.epoch if call else 0
                self._add(pool, replace(hold, state=RUNNING, epoch=epoch, call=call, since=self._now))

    def hold_back(self, task: TaskRow, model: str = "") -> None:
        """Keep a task from runners while it is in line for this model, or else for its agent.

        It keeps its agent's slot while it waits for a model, and never the other way round. So no two tasks
        wait for each other.
        """
        for hold in holds.of_task(self.db, task.key):
            if hold.kind == AGENT and hold.state == RUNNING:
                self._add(self.drop(hold), replace(hold, state=TICKET))
            elif hold.kind != AGENT and hold.subject != model and not hold.call:
                self.drop(hold)
        lifecycle.hold_back(self._batch, task)

    def settle(self, hold: Hold, ended: pb.EndedCall | None = None) -> None:
        """End a hold. A call whose usage nobody knows is taken to have used what was reserved for it."""
        pool = self.drop(hold)
        if not hold.call:
            return
        if ended is None or not ended.HasField("usage"):
            pool.charge(self._now, hold.tokens, calls=1)
            return
        # A provider counts input when the request arrives, and may count output only as it is written.
        arrived_by = self._now if ended.cold else min(self._now, hold.since + _TRANSIT_S)
        pool.charge(arrived_by, input_tokens(ended.usage), calls=1)
        pool.charge(self._now, ended.usage.output)
        if ended.replied:
            pool.rule.learn(hold.estimate, ended.usage)

    def _add(self, pool: Pool, hold: Hold) -> None:
        holds.add(self._batch, hold)
        _count(pool, hold, 1)

    def drop(self, hold: Hold) -> Pool:
        pool = self._pool_of(hold)
        holds.remove(self._batch, hold)
        _count(pool, hold, -1)
        self.review(pool)
        return pool

    def review(self, pool: Pool) -> None:
        """Have `close` release the waiters that the pool has room for."""
        self._freed[pool.id] = pool

    def close(self) -> None:
        batch, done = self._batch, set[str]()
        while pool := next((each for each in self._freed.values() if each.id not in done), None):
            done.add(pool.id)
            if pool.due_at is not None:
                self._release(pool)
        for pool in self._pools.values():
            pool.save(batch)
        for rules in self._rules.values():
            for rule in rules:
                if (row := astuple(rule)) != self._stored.get(rule.id):
                    batch.db.defer(_DELETE_RULE, (rule.id,))
                    batch.db.defer(_INSERT_RULE, row)

    def _release(self, pool: Pool) -> None:
        batch, rule = self._batch, pool.rule
        for _ in range(_RELEASED_AT_ONCE):
            if not (hold := holds.first_in_line(batch.db, pool.id)):
                pool.due_at = None
                return
            tokens = rule.tokens_for(hold.estimate, hold.most_output)
            paced = bool(pool.outpaced_cap(tokens))
            ahead = pacing.ahead_of_backlog(holds.front_of_line(batch.db, pool.id)) if paced else None
            # It passes the head only if it can start, so that it never holds up a line that could move.
            if ahead and pool.has_room(needed := rule.tokens_for(ahead.estimate, ahead.most_output)):
                hold, tokens, paced = ahead, needed, False
            # The task is locked only once there is room, since another store may be serving it.
            if paced or not pool.has_room(tokens):
                if holds.is_wanted(hold, holds.peek_task(batch.db, hold), self._now):
                    pool.check_later(soon=paced and pool.has_room(tokens))
                    return
                self.drop(hold)
                continue
            self.drop(hold)
            task = batch.tasks.find(hold.namespace, hold.task_id)
            if task is not None and holds.is_wanted(hold, task, self._now):
                self._add(pool, replace(hold, state=TICKET, tokens=tokens, since=self._now))
                pools = self.pools_over(task, hold.kind, hold.subject)
                if (
                    not self.acquire(task, pools, hold.estimate, hold.most_output)
                    and task.ready_at == HELD_BACK
                ):
                    lifecycle.make_ready(batch, task)
        pool.due_at = 0.0


def _count(pool: Pool, hold: Hold, sign: int) -> None:
    if hold.state != WAITING:
        pool.count_holds(hold.state, hold.since, sign * hold.tokens, sign)
