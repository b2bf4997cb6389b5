"""Keeping tasks moving when the store's clock is set back.

Timers and schedules name a time of day, so they follow the clock. A task's place in the queue, its lease and
its next review only mean "now" or "soon", so they are moved back with the clock.
"""

from sqlalchemy import func, select, update

from noeta_client import v1 as pb
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import CLAIMABLE_AT, runners, tasks
from noeta_server.store.db.visibility import NOT_YET
from noeta_server.store.txn.batch import Batch

# A step back that is smaller than this is ignored, since it delays tasks only briefly.
NOTICED_S = 1.0

# An import holds back its tasks with NOT_YET, which is not a time and must stay as it is.
# For a ready task CLAIMABLE_AT equals `ready_at`, and testing it lets these statements use its index.
_IS_READY = (tasks.c.status == pb.TASK_STATUS_READY) & (CLAIMABLE_AT < NOT_YET)
_LAST_IN_QUEUE = Statement(select(func.max(tasks.c.ready_at)).where(arg(0) < CLAIMABLE_AT, _IS_READY))
_SHIFT_QUEUE = Statement(update(tasks).values(ready_at=tasks.c.ready_at - arg(0)).where(_IS_READY))
_CAP_LEASES = Statement(
    update(tasks)
    .values(lease_until=arg(0))
    .where(tasks.c.runner_id.is_not(None), tasks.c.lease_until > arg(0))
)
_CAP_REVIEWS = Statement(
    update(tasks).values(review_at=arg(0)).where(tasks.c.review_at > arg(0), tasks.c.review_at < NOT_YET)
)
_CAP_SEEN = Statement(update(runners).values(seen_at=arg(0)).where(runners.c.seen_at > arg(0)))


def move_back(batch: Batch) -> None:
    """Move stored times back to match the clock. Call this before the batch has loaded any task."""
    db, now = batch.db, batch.now
    (last,) = _LAST_IN_QUEUE.first(db, now + NOTICED_S)
    if last is not None:
        # All of them move by the same amount, so that the queue keeps its order.
        _SHIFT_QUEUE.run(db, [(last - now,)])
        batch.outbox.readied = True
    _CAP_LEASES.run(db, [(now + batch.settings.lease_s + NOTICED_S,)])
    for capped in (_CAP_REVIEWS, _CAP_SEEN):
        capped.run(db, [(now + NOTICED_S,)])
