"""The janitor's part: releasing waiters as time makes room, and taking back what lost tasks held."""

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, func, or_, select

from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.database import Database
from noeta_server.store.db.tables import limit_holds, limit_pools, limits
from noeta_server.store.tasks.limits import holds
from noeta_server.store.tasks.limits.holds import Hold
from noeta_server.store.tasks.limits.ledger import Ledger
from noeta_server.store.tasks.limits.pools import RECHECK_S
from noeta_server.store.tasks.limits.rules import RECOVERY_S
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS, Parts
from noeta_server.store.txn.writer import Writer

_POOLS_AT_ONCE = 8
# A pool is forgotten, and with it the value of its label, once it has nothing left to remember.
_HAS_HOLDS = exists().where(limit_holds.c.pool == limit_pools.c.id, holds.HAS_ROOM)


async def run(database: Database, writer: Writer, parts: Parts, *, shared: bool) -> None:
    """`shared` says that another store may have set a limit, which this one must then learn of."""
    if not (shared or writer.settings.limited):
        return
    while await database.read(_has_work, writer):
        await parts.submit(_work)


def read_limited(db: AnyConnection) -> dict[str, set[tuple[str, str]]]:
    """The kind and the name of everything that has a limit, by namespace."""
    found: dict[str, set[tuple[str, str]]] = {}
    for namespace, kind, subject in db.execute(select(limits.c.namespace, limits.c.kind, limits.c.subject)):
        found.setdefault(namespace, set()).add((kind, subject))
    return found


def _lost(now: float, leases_expire: bool) -> Select[*tuple[object, ...]]:
    return select(limit_holds).where(holds.HAS_ROOM, ~holds.in_use(now, leases_expire)).limit(PART_TASKS)


def _is_due(now: float) -> ColumnElement[bool]:
    # A time that lies too far ahead was set before the clock went back.
    return or_(limit_pools.c.due_at <= now, limit_pools.c.due_at > now + 2 * RECHECK_S)


def _is_idle(now: float) -> ColumnElement[bool]:
    return (limit_pools.c.keep_until < now) & limit_pools.c.due_at.is_(None) & ~_HAS_HOLDS


def _is_spent(now: float) -> ColumnElement[bool]:
    """Selects the limits that have no cap, no recent pause and no waiter."""
    waited_for = exists().where(limit_pools.c.limit_id == limits.c.id, limit_pools.c.due_at.is_not(None))
    no_caps = limits.c.tpm + limits.c.rpm + limits.c.concurrency == 0
    return no_caps & (func.coalesce(limits.c.paused_until, 0) + RECOVERY_S < now) & ~waited_for


def _has_work(db: Connection, writer: Writer) -> bool:
    now, limited = writer.clock(), read_limited(db)
    if limited != writer.settings.limited:
        return True
    if not limited:
        return False
    leases_expire = now >= writer.resumed_at + writer.settings.lease_s
    wanted = (
        _lost(now, leases_expire),
        select(limit_pools.c.id).where(_is_due(now)),
        select(limit_pools.c.id).where(_is_idle(now)),
        select(limits.c.id).where(_is_spent(now)),
    )
    return bool(db.scalar(select(or_(*(each.exists() for each in wanted)))))


def _work(batch: Batch) -> None:
    db, now, ledger = batch.db, batch.now, Ledger(batch)
    for row in db.execute(_lost(now, not batch.takeovers_paused)).all():
        ledger.settle(Hold(*row))
    due = (
        select(limits.c.namespace, limits.c.kind, limits.c.subject, limits.c.per, limit_pools.c.value)
        .join(limit_pools, limit_pools.c.limit_id == limits.c.id)
        .where(_is_due(now))
        .order_by(limit_pools.c.due_at)
        .limit(_POOLS_AT_ONCE)
    )
    for namespace, kind, subject, per, value in db.execute(due).all():
        ledger.review(ledger.pool(ledger.rule(namespace, kind, subject, per), value.decode()))
    ledger.close()
    db.execute(delete(limit_pools).where(_is_idle(now)))
    for limit_id in list(db.scalars(select(limits.c.id).where(_is_spent(now)))):
        pools = limit_pools.c.limit_id == limit_id
        in_pools = limit_holds.c.pool.in_(select(limit_pools.c.id).where(pools))
        db.execute(delete(limit_holds).where(in_pools, holds.HAS_ROOM))
        db.execute(delete(limit_pools).where(pools))
        db.execute(delete(limits).where(limits.c.id == limit_id))
    # Only the writer changes this, so that an older read cannot hide a limit that has just been set.
    limited = read_limited(db)
    for namespace in batch.settings.limited.keys() - limited.keys():
        del batch.settings.limited[namespace]
    batch.settings.limited.update(limited)
