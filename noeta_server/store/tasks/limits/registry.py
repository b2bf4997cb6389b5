"""Setting and deleting limits."""

from sqlalchemy import func, select, update

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_server.store.db.tables import limit_pools, limits, tasks
from noeta_server.store.tasks.limits.ledger import Ledger
from noeta_server.store.tasks.limits.rules import AGENT, MODEL, Rule
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_MOST_LIMITS = 1000


def _subject(request: pb.SetLimitRequest | pb.DeleteLimitRequest) -> tuple[str, str]:
    return (MODEL, request.model) if request.model else (AGENT, request.agent)


def put(batch: Batch, namespace: str, request: pb.SetLimitRequest) -> None:
    """A cap that the request leaves out stays as it is."""
    ledger, (kind, subject) = Ledger(batch), _subject(request)
    is_new = not any(
        rule.per == request.per and rule.has_caps for rule in ledger.rules(namespace, kind, subject)
    )
    count = select(func.count()).where(limits.c.namespace == namespace)
    if is_new and batch.db.scalar(count) >= _MOST_LIMITS:
        raise InvalidRequest(f"A namespace may have {_MOST_LIMITS:,} limits; delete one, or use `per`")
    rule = ledger.rule(namespace, kind, subject, request.per)
    for cap in ("tpm", "rpm", "concurrency"):
        if request.HasField(cap):
            setattr(rule, cap, getattr(request, cap))
    if is_new and kind == AGENT:
        _count_running(batch, ledger, rule)
    ledger.close()
    _review_waiters(batch, rule)


def _count_running(batch: Batch, ledger: Ledger, rule: Rule) -> None:
    """The tasks that are already running take their slots, even if there are too many of them."""
    running = select(tasks).where(
        tasks.c.namespace == rule.namespace,
        tasks.c.agent == rule.subject,
        tasks.c.status == pb.TASK_STATUS_RUNNING,
    )
    cap, rule.concurrency = rule.concurrency, 0
    for row in batch.db.execute(running).all():
        task = TaskRow(*row)
        pools = [pool for pool in ledger.pools_over(task, AGENT, task.agent) if pool.rule is rule]
        ledger.acquire(task, pools)
        ledger.start(task, pools)
    rule.concurrency = cap


def remove(batch: Batch, namespace: str, request: pb.DeleteLimitRequest) -> bool:
    """Take away the caps and any pause. The janitor deletes the row once it has let every waiter go."""
    ledger = Ledger(batch)
    for rule in ledger.rules(namespace, *_subject(request)):
        if rule.per == request.per and (rule.has_caps or rule.is_paused(batch.now)):
            rule.tpm = rule.rpm = rule.concurrency = 0
            rule.paused_until = None
            ledger.close()
            _review_waiters(batch, rule)
            return True
    return False


def _review_waiters(batch: Batch, rule: Rule) -> None:
    waited_for = (limit_pools.c.limit_id == rule.id) & limit_pools.c.due_at.is_not(None)
    batch.db.execute(update(limit_pools).where(waited_for).values(due_at=0.0))
