"""One write transaction, as the operations in it see it.

Many operations share a batch, so each must raise its refusals before it changes anything.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import Connection

from noeta_client import v1 as pb
from noeta_server.store.txn.identity_map import IdentityMap
from noeta_server.store.txn.keys import new_keys
from noeta_server.store.txn.outbox import Outbox
from noeta_server.store.txn.prices import NO_PRICES, Prices
from noeta_server.store.txn.rows import TaskRow
from noeta_server.store.txn.write_buffer import WriteBuffer

# Something that has happened to a task, which a webhook may want to hear of.
Milestone = pb.PendingRequest | pb.Blocked | pb.TurnFailed | pb.TaskEnded


class Settings(NamedTuple):
    """What lasts from one transaction to the next, which is mostly what the operator chose."""

    lease_s: float
    # The kind and the name of everything that has a limit, by namespace. The writer keeps this up to date, so
    # that the work of any other model or agent needs no query.
    limited: dict[str, set[tuple[str, str]]]
    prices: Prices = NO_PRICES
    # Called just before the commit of a batch that has milestones.
    on_milestones: Callable[["Batch"], None] | None = None


class Batch:
    def __init__(
        self,
        connection: Connection,
        now: float,
        settings: Settings,
        takeovers_paused: bool,
        resumed_at: float = -math.inf,
    ) -> None:
        self.now = now
        self.settings = settings
        # Runners have had no chance to renew lately, so no lease counts as expired.
        self.takeovers_paused = takeovers_paused
        # When the store last started or came back from an outage.
        self.resumed_at = resumed_at
        # Every query goes through this, and so sees all that the batch has done so far.
        self.db = WriteBuffer(connection)
        self.tasks = IdentityMap(self.db)
        self.outbox = Outbox(self.db.written)
        self.milestones: list[tuple[TaskRow, Milestone]] = []
        self.new_keys = new_keys(self.db)
        # Lookups that every create would otherwise repeat.
        self.known_agents: set[tuple[str, str]] = set()
        self.first_epochs: dict[str, int] = {}
        # Whether `broadcasts` has any row, once `unsent.any_kept` has looked.
        self.any_unsent: bool | None = None
        # How many tasks requests for work have set aside for other versions, or moved into the queue.
        self.set_aside = 0
        # The places that `queueing` has looked up or given out.
        self.turns: dict[tuple[object, ...], int] = {}
        # A scratch database has no queue, so its tasks get no places.
        self.scratch = False
        # The Fleet of each namespace, once `eligibility.fleet_of` has read it.
        self.fleets: dict[str, Any] = {}


def scratch_batch(connection: Connection) -> Batch:
    """A batch on a scratch database, where there are no leases and the caller sets `now` from each event."""
    batch = Batch(connection, 0.0, Settings(lease_s=0.0, limited={}), takeovers_paused=True)
    batch.scratch = True
    return batch
