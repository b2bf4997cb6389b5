"""What is waiting for a runner, for the metrics."""

from sqlalchemy import Connection, func, select

from noeta_server.store.db.tables import tasks
from noeta_server.telemetry.metrics import Backlog


def by_queue(db: Connection, now: float) -> list[Backlog]:
    due = (
        select(tasks.c.queue, func.count(), func.min(tasks.c.due_at))
        .where(tasks.c.due_at <= now, tasks.c.runner_id.is_(None))
        .group_by(tasks.c.queue)
    )
    return [Backlog(queue, count, now - oldest) for queue, count, oldest in db.execute(due)]
