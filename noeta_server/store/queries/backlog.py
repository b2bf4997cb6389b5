"""What is waiting for a runner or is blocked, for the metrics."""

from sqlalchemy import Connection, func, select

from noeta_client import v1 as pb
from noeta_server.store.db.tables import CLAIMABLE_AT, tasks
from noeta_server.store.tasks.blocks import IS_BLOCKED
from noeta_server.telemetry.readings import Backlog, Gauges


def by_queue(db: Connection, now: float) -> list[Backlog]:
    due = (
        select(tasks.c.queue, func.count(), func.min(CLAIMABLE_AT))
        .where(now >= CLAIMABLE_AT, tasks.c.runner_id.is_(None))
        .group_by(tasks.c.queue)
    )
    return [Backlog(queue, count, now - oldest) for queue, count, oldest in db.execute(due)]


def blocked_by_cause(db: Connection) -> dict[pb.BlockCause.ValueType, int]:
    counts = select(tasks.c.block_cause, func.count()).where(IS_BLOCKED).group_by(tasks.c.block_cause)
    return dict(db.execute(counts).all())


def read_gauges(db: Connection, now: float) -> Gauges:
    return Gauges(by_queue(db, now), blocked_by_cause(db))
