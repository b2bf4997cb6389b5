"""The versions of each agent, in the order of their first registration, and a task's moves between them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import func, null, select, update

from noeta_client import v1 as pb
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import versions
from noeta_server.store.tasks.records import origins
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

# What the store calls the version of an agent that was registered without one.
UNNAMED = "unnamed"

_OF_AGENT = (versions.c.namespace == arg(0), versions.c.agent == arg(1))
_NAMED = (*_OF_AGENT, versions.c.name == arg(2))
_FIND = Statement(select(versions.c.position, versions.c.replaced_at).where(*_NAMED))
_LAST = Statement(select(func.max(versions.c.position)).where(*_OF_AGENT))
_INSERT = insert_into(versions)
_BACK = Statement(update(versions).values(replaced_at=null(), pinned=arg(3)).where(*_NAMED))
_REPLACED = Statement(update(versions).values(replaced_at=arg(3)).where(*_NAMED))
_NEWEST_REPLACED = Statement(
    select(func.max(versions.c.position)).where(*_OF_AGENT, versions.c.replaced_at > arg(2))
)


class Version(NamedTuple):
    # A newer version has a higher position. One that this store has never seen, as after an import, has 0.
    position: int = 0
    # When a runner of this version was last seen before another runner took its place.
    replaced_at: float | None = None


def name_of(agent: pb.AgentInfo) -> str:
    return agent.version or UNNAMED


def find(db: AnyConnection, namespace: str, agent: str, name: str) -> Version:
    return Version(*_FIND.first(db, namespace, agent, name) or ())


def newest_replaced(db: AnyConnection, namespace: str, agent: str, after: float) -> int:
    """Return the highest position of a version whose runner was seen after this time, then replaced."""
    return int(_NEWEST_REPLACED.first(db, namespace, agent, after)[0] or 0)


def register(batch: Batch, namespace: str, agents: Iterable[pb.AgentInfo]) -> None:
    """Record the versions that are new. One that comes back keeps its position."""
    db = batch.db
    for agent in agents:
        key = namespace, agent.name, name_of(agent)
        if find(db, *key).position:
            db.defer(_BACK, (*key, agent.pinned))
        else:
            # If another store takes this position first, the transaction fails and is run again.
            (last,) = _LAST.first(db, namespace, agent.name)
            db.defer(_INSERT, (*key, (last or 0) + 1, agent.pinned, batch.now, None))


def note_replaced(batch: Batch, namespace: str, agents: Iterable[pb.AgentInfo], seen_at: float) -> None:
    """Remember when these versions were alive, because their runner's row is about to be deleted."""
    for agent in agents:
        key = namespace, agent.name, name_of(agent)
        batch.db.defer(_REPLACED, (*key, max(seen_at, find(batch.db, *key).replaced_at or 0)))


def note_claim(task: TaskRow, agent: pb.AgentInfo) -> None:
    task.claim_version, task.claim_pins, task.lane = name_of(agent), agent.pinned, ""


def note_append(batch: Batch, task: TaskRow, new: Sequence[pb.Event]) -> None:
    """Move a task to its runner's version, unless these events only read its inbox or end in a block."""
    version = task.claim_version
    unchanged = version == task.agent_version and task.pinned is not None and task.blocked_by is None
    if unchanged or version is None:
        return
    if new[-1].waiting.HasField("blocked") or all(event.HasField("input_taken") for event in new):
        return
    if version != task.agent_version:
        task.agent_version, task.once_blocked_by = version, None
    elif task.blocked_by:
        task.once_blocked_by = (task.once_blocked_by or "") + task.blocked_by
    task.blocked_by, task.lane = None, ""
    if task.pinned is None:
        task.pinned = bool(task.claim_pins)
        if task.pinned:
            origins.pin(batch, task)


def inherit(task: TaskRow, source: TaskRow) -> None:
    """A fork or a successor must not go back to older code than its source was on. It takes over no pin."""
    if task.agent == source.agent:
        task.agent_version = source.agent_version
