"""Handing a task to another agent."""

from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import agents
from noeta_server.store.tasks import lifecycle
from noeta_server.store.tasks.records import origins
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_INFO = Statement(select(agents.c.info).where(agents.c.namespace == arg(0), agents.c.name == arg(1)))


def why_withheld(batch: Batch, task: TaskRow, agent: str) -> pb.AppendResult | None:
    row = _INFO.first(batch.db, task.namespace, agent)
    if row is not None and not pb.AgentInfo.FromString(row[0]).workflow:
        return None
    why = f"no runner has registered the agent {agent!r}" if row is None else f"{agent!r} is a workflow"
    return pb.AppendResult(withheld=pb.WITHHELD_CHILD_REFUSED, detail=why)


def hand_off(batch: Batch, task: TaskRow, agent: str) -> None:
    """The task starts afresh among the versions of its new agent."""
    batch.db.set_agent(task, agent)
    was_pinned = task.pinned
    task.agent_version = task.pinned = task.claim_version = task.claim_pins = None
    task.blocked_by, task.once_blocked_by, task.lane = None, None, ""
    if was_pinned:
        origins.pin(batch, task)
    lifecycle.make_ready(batch, task)
