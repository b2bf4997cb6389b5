"""Which runners may claim a task, by their queues, their versions and what they have refused."""

from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

from sqlalchemy import delete, select

from noeta_client import v1 as pb
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import refusals, runners
from noeta_server.store.tasks.placement import versions
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow, ids_in
from noeta_server.store.txn.writer import Writer

# A version keeps its tasks for this many leases after its last runner was heard from.
GRACE_LEASES = 2

_OF_TASK = refusals.c.task_key == arg(0)
_REFUSALS = Statement(select(refusals.c.runner_id, refusals.c.incarnation, refusals.c.reason).where(_OF_TASK))
_FORGET_REFUSALS = Statement(delete(refusals).where(_OF_TASK))
_RUNNERS = select(runners.c.registration, runners.c.seen_at).where(runners.c.namespace == arg(0))
_SEEN_AFTER = Statement(_RUNNERS.where(runners.c.seen_at > arg(1)))
_SEEN_BEFORE = Statement(_RUNNERS.where(runners.c.seen_at < arg(1)).limit(1))


class Host(NamedTuple):
    """What one runner has registered."""

    # Its id and incarnation.
    runner: tuple[str, int]
    queues: frozenset[str]
    # The version of each of its agents, by the agent's name.
    versions: dict[str, str]

    def serves(self, task: TaskRow) -> bool:
        return task.queue in self.queues and task.agent in self.versions


@lru_cache(maxsize=1024)
def _host(registration: bytes) -> Host:
    registered = pb.RegisterRequest.FromString(registration)
    hosted = {agent.name: versions.name_of(agent) for agent in registered.agents}
    return Host((registered.runner.id, registered.runner.incarnation), frozenset(registered.queues), hosted)


def is_free_for(task: TaskRow, version: str) -> bool:
    """Whether this version may take the task whatever other runners there are. It needs no query."""
    return task.agent_version in (None, version) and not task.blocked_by


class Fleet:
    """The runners of one namespace at one moment."""

    def __init__(
        self, db: AnyConnection, namespace: str, now: float, lease_s: float, resumed_at: float
    ) -> None:
        self._db, self._namespace, self._resumed_at = db, namespace, resumed_at
        self.now = now
        self._since = now - GRACE_LEASES * lease_s
        rows = _SEEN_AFTER.rows(db, namespace, self._since)
        # Work is given to live runners, and is taken away only from those that are not even recent. The
        # margin between the two keeps one late renewal from moving tasks back and forth.
        self.recent = [_host(registration) for registration, _ in rows]
        self.live = [_host(registration) for registration, seen_at in rows if seen_at > now - lease_s]
        self._version = cache(partial(versions.find, db, namespace))
        self._newest_replaced = cache(partial(versions.newest_replaced, db, namespace, after=self._since))

    @cached_property
    def uncertain(self) -> bool:
        """Whether a silent runner may be alive, because the store itself was away until a moment ago."""
        just_back = self._resumed_at > self._since
        return just_back and bool(_SEEN_BEFORE.rows(self._db, self._namespace, self._resumed_at))

    def state(self) -> object:
        """A value that changes whenever the runners that may take some task do."""
        replaced = {agent: self._newest_replaced(agent) for host in self.live for agent in host.versions}
        live, recent = ({host.runner for host in hosts} for hosts in (self.live, self.recent))
        return live, recent, replaced, self.uncertain

    def recent_versions(self, task: TaskRow) -> set[str]:
        return {host.versions[task.agent] for host in self.recent if host.serves(task)}

    def allows(self, task: TaskRow, version: str) -> bool:
        """Whether a runner of this version may take the task."""
        own = task.agent_version
        if version in ids_in(task.blocked_by or ""):
            return False
        if own is None or own == version:
            return True
        if task.pinned:
            return False
        if version in ids_in(task.once_blocked_by or "") and self._stays_on_own_version(task):
            return False
        return not self.is_older(task, version) or self._may_roll_back(task)

    def is_older(self, task: TaskRow, version: str) -> bool:
        """Whether this version is older than the task's own."""
        return self._version(task.agent, version).position < self._own(task).position

    def _own(self, task: TaskRow) -> versions.Version:
        return self._version(task.agent, task.agent_version or "")

    def _may_roll_back(self, task: TaskRow) -> bool:
        if self.uncertain or self._newest_replaced(task.agent) >= self._own(task).position:
            return False
        return all(self.is_older(task, version) for version in self.recent_versions(task))

    def _stays_on_own_version(self, task: TaskRow) -> bool:
        own = task.agent_version
        alive = own in self.recent_versions(task) and own not in ids_in(task.blocked_by or "")
        return alive or self.awaits_own_version(task)

    def awaits_own_version(self, task: TaskRow) -> bool:
        """Whether the task's own version could take it, and may only have had no time to renew."""
        if not self.uncertain or task.refused_at or task.agent_version in ids_in(task.blocked_by or ""):
            return False
        own = self._own(task)
        return own.position > 0 and own.replaced_at is None

    def takers(self, task: TaskRow) -> list[Host]:
        """The live runners that may claim the task."""
        return self._takers(task, self.live)

    def is_stranded(self, task: TaskRow) -> bool:
        """Whether it is certain that no runner which may claim the task has been alive lately."""
        return not self.uncertain and not self._takers(task, self.recent)

    def _takers(self, task: TaskRow, among: list[Host]) -> list[Host]:
        hosts = [host for host in among if host.serves(task) and self.allows(task, host.versions[task.agent])]
        refused = (
            {(row[0], row[1]) for row in _REFUSALS.rows(self._db, task.key)}
            if hosts and task.refused_at
            else ()
        )
        return [host for host in hosts if host.runner not in refused]


def fleet_of(batch: Batch, namespace: str) -> Fleet:
    fleet: Fleet | None = batch.fleets.get(namespace)
    if fleet is None:
        fleet = Fleet(batch.db, namespace, batch.now, batch.settings.lease_s, batch.resumed_at)
        batch.fleets[namespace] = fleet
    return fleet


def read_fleet(db: AnyConnection, namespace: str, writer: Writer) -> Fleet:
    """Like `fleet_of`, for a read outside the writer's transactions."""
    return Fleet(db, namespace, writer.clock(), writer.settings.lease_s, writer.resumed_at)


def refusal(db: AnyConnection, task: TaskRow) -> str:
    """Return the reason that some runner gave for refusing the task."""
    return next((row[2].decode() for row in _REFUSALS.rows(db, task.key)), "")


def forget_refusals(batch: Batch, task: TaskRow) -> None:
    batch.db.defer(_FORGET_REFUSALS, (task.key,))
