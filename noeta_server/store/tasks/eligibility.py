"""Which live runners could claim a task."""

from collections.abc import Iterable

from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import refusals, runners
from noeta_server.store.txn.rows import TaskRow

_REFUSALS = Statement(
    select(refusals.c.runner_id, refusals.c.incarnation, refusals.c.reason).where(
        refusals.c.task_key == arg(0)
    )
)
_LIVE = Statement(
    select(runners.c.registration).where(runners.c.namespace == arg(0), runners.c.seen_at > arg(1))
)


def live_runners(db: AnyConnection, namespace: str, seen_after: float) -> list[pb.RegisterRequest]:
    return [pb.RegisterRequest.FromString(each) for (each,) in _LIVE.rows(db, namespace, seen_after)]


def eligible_runners(
    db: AnyConnection, task: TaskRow, among: Iterable[pb.RegisterRequest]
) -> list[pb.RegisterRequest]:
    refused = {(row[0], row[1]) for row in _REFUSALS.rows(db, task.key)}
    return [
        registered
        for registered in among
        if task.queue in registered.queues
        and any(agent.name == task.agent for agent in registered.agents)
        and (registered.runner.id, registered.runner.incarnation) not in refused
    ]


def refusal(db: AnyConnection, task: TaskRow) -> str:
    """Return the reason that some runner gave for refusing the task."""
    return next((row[2].decode() for row in _REFUSALS.rows(db, task.key)), "")
