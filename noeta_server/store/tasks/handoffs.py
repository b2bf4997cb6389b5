"""Handing a task to another agent."""

from noeta_client import v1 as pb
from noeta_server.store.tasks.placement import agents, lifecycle
from noeta_server.store.tasks.records import origins
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow


def why_withheld(batch: Batch, task: TaskRow, agent: str) -> pb.AppendResult | None:
    info = agents.info_of(batch.db, task.namespace, agent)
    if info.name and not info.workflow:
        return None
    why = f"{agent!r} is a workflow" if info.workflow else f"no runner has registered the agent {agent!r}"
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
