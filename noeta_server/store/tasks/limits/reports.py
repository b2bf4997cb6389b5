"""Reading limits: their present use, and what a task waits for."""

import shlex

from sqlalchemy import Connection, exists, func, select

from noeta_client import v1 as pb
from noeta_server.store.db.tables import limit_holds, limit_pools, limits
from noeta_server.store.tasks.limits import holds
from noeta_server.store.tasks.limits.holds import TICKET, WAITING
from noeta_server.store.tasks.limits.pools import Pool
from noeta_server.store.tasks.limits.rules import AGENT, MODEL, Rule, read_rules
from noeta_server.store.txn.rows import TaskRow

# A limit may have a pool for each of very many users, so only the busiest are listed.
_MOST_POOLS = 20


def list_all(db: Connection, namespace: str, now: float) -> pb.ListLimitsResponse:
    query = select(limits).where(limits.c.namespace == namespace)
    rules = [Rule(*row) for row in db.execute(query.order_by(limits.c.kind, limits.c.subject, limits.c.per))]
    return pb.ListLimitsResponse(
        limits=[_describe(db, rule, now) for rule in rules if rule.has_caps or rule.is_paused(now)]
    )


def read_one(db: Connection, namespace: str, request: pb.SetLimitRequest, now: float) -> pb.Limit:
    named = pb.Limit(model=request.model, agent=request.agent, per=request.per)
    found = read_rules(db, namespace, MODEL if request.model else AGENT, request.model or request.agent)
    return next((_describe(db, rule, now) for rule in found if rule.per == request.per), named)


def _describe(db: Connection, rule: Rule, now: float) -> pb.Limit:
    limit = pb.Limit(per=rule.per, tpm=rule.tpm, rpm=rule.rpm, concurrency=rule.concurrency)
    setattr(limit, rule.kind, rule.subject)
    if rule.is_paused(now):
        limit.paused_until = rule.paused_until or 0
    # A task that has a ticket here may still be in line at another limit.
    other = limit_holds.alias()
    elsewhere = exists().where(other.c.task_key == limit_holds.c.task_key, other.c.state == WAITING)
    waits = (limit_holds.c.state == WAITING) | ((limit_holds.c.state == TICKET) & elsewhere)
    in_line = (limit_holds.c.pool == limit_pools.c.id) & waits & holds.in_use(now)
    waiting = select(func.count()).where(in_line).correlate(limit_pools).scalar_subquery().label("waiting")
    pools = select(limit_pools.c.value, waiting).where(limit_pools.c.limit_id == rule.id)
    rows = db.execute(pools.order_by(waiting.desc(), limit_pools.c.keep_until.desc())).all()
    limit.waiting = sum(count for _, count in rows)
    for value, count in rows[:_MOST_POOLS]:
        pool = Pool(db, rule, value.decode(), now)
        running = pool.holders - pool.tickets
        calls = pool.calls - pool.tickets if rule.kind == MODEL else 0
        tokens = pool.tokens - pool.ticket_tokens
        if count or running or calls or tokens:
            limit.use.add(value=pool.value, tokens=tokens, calls=calls, running=running, waiting=count)
    return limit


def awaited_by(db: Connection, task: TaskRow, now: float) -> tuple[str, str] | None:
    """If the task is in line for a limit: a sentence that says so, and the command that would free it."""
    for hold in holds.of_task(db, task.key):
        if hold.state != WAITING or not holds.is_wanted(hold, task, now):
            continue
        for rule in read_rules(db, hold.namespace, hold.kind, hold.subject):
            if rule.per != hold.per:
                continue
            name = shlex.join(rule.flags)
            if rule.is_paused(now) or not rule.has_caps:
                left = f" for {(rule.paused_until or 0) - now:.0f} s more" if rule.is_paused(now) else ""
                text = f"It waits for the model {rule.subject!r}, whose provider asked for a pause{left}."
                return text, "" if rule.has_caps else f"noeta limit delete {name} ends the pause"
            pool = Pool(db, rule, hold.value.decode(), now)
            caps = [cap for cap in ("tpm", "rpm", "concurrency") if getattr(rule, cap)]
            tokens = rule.tokens_for(hold.estimate, hold.most_output)
            full = pool.full_cap(tokens) or pool.outpaced_cap(tokens)
            which = f" The cap that holds it is --{full}." if full in caps and len(caps) > 1 else ""
            return (
                f"It waits its turn under {rule.describe(pool.value)}.{which}",
                f"noeta limit set {name} --{full if full in caps else caps[0]} N raises it",
            )
    return None
