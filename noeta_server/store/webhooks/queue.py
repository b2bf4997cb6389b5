"""The messages that wait for each webhook: taking those that are due, and recording each try."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select, update

from noeta_client import v1 as pb
from noeta_server.store.db.tables import deliveries, webhooks
from noeta_server.store.txn.batch import Batch

TIMEOUT_S = 15.0
MOST_PENDING = 10_000
GIVE_UP_S = 3 * 24 * 3600.0
# A message that was taken is due again after this long, in case its store has died.
_LEASE_S = TIMEOUT_S + 5.0
_AT_ONCE = 16
_LONGEST_DELAY_S = 3600.0


class Delivery(NamedTuple):
    key: int
    message_id: str
    created_at: float
    attempts: int
    body: bytes


class Taken(NamedTuple):
    webhook: pb.Webhook
    secret: bytes
    deliveries: list[Delivery]


class Failure(NamedTuple):
    error: str
    # How long the receiver asked to be left alone.
    retry_after_s: float = 0.0


def due_webhooks(db: Connection, now: float) -> list[str]:
    due = exists().where(deliveries.c.webhook_id == webhooks.c.id, deliveries.c.due_at <= now)
    return list(db.scalars(select(webhooks.c.id).where(due)))


def take(batch: Batch, webhook_id: str) -> Taken | None:
    """Lease some of the messages that are due, so that no other store sends them meanwhile."""
    if (found := _lock(batch, webhook_id)) is None:
        return None
    info, secret = found
    own = deliveries.c.webhook_id == webhook_id
    _drop_excess(batch, info, own)
    due = select(*(deliveries.c[name] for name in Delivery._fields)).where(
        own, deliveries.c.due_at <= batch.now
    )
    taken = [Delivery(*row) for row in batch.db.execute(due.order_by(deliveries.c.due_at).limit(_AT_ONCE))]
    if not taken:
        return None
    leased = update(deliveries).where(deliveries.c.key.in_([each.key for each in taken]))
    batch.db.execute(leased.values(due_at=batch.now + _LEASE_S))
    return Taken(info, secret, taken)


def record(batch: Batch, webhook_id: str, tries: Sequence[tuple[Delivery, Failure | None]]) -> None:
    if (found := _lock(batch, webhook_id)) is None:
        return
    info, _ = found
    finished = []
    for delivery, failure in tries:
        if failure is None:
            info.last_delivered_at = batch.now
            finished.append(delivery)
            continue
        info.last_error, info.last_error_at = failure.error, batch.now
        if batch.now - delivery.created_at >= GIVE_UP_S:
            info.dropped += 1
            finished.append(delivery)
        else:
            again = {"due_at": batch.now + _delay(delivery, failure), "attempts": delivery.attempts + 1}
            batch.db.execute(update(deliveries).where(_among([delivery])).values(**again))
    if finished:
        batch.db.execute(delete(deliveries).where(_among(finished)))
    _save(batch, info)


def _among(some: Sequence[Delivery]) -> ColumnElement[bool]:
    # SQLite gives a deleted row's key to a new row, so the key alone might name another message.
    keys, ids = [each.key for each in some], [each.message_id for each in some]
    return deliveries.c.key.in_(keys) & deliveries.c.message_id.in_(ids)


def _delay(delivery: Delivery, failure: Failure) -> float:
    backoff = min(2.0 ** min(delivery.attempts, 20), _LONGEST_DELAY_S) * random.uniform(0.75, 1.0)
    return max(backoff, min(failure.retry_after_s, _LONGEST_DELAY_S))


def _drop_excess(batch: Batch, info: pb.Webhook, own: ColumnElement[bool]) -> None:
    newest_first = select(deliveries.c.key).where(own).order_by(deliveries.c.key.desc())
    if (last := batch.db.scalar(newest_first.offset(MOST_PENDING).limit(1))) is not None:
        excess = own & (deliveries.c.key <= last)
        info.dropped += batch.db.scalar(select(func.count()).where(excess)) or 0
        batch.db.execute(delete(deliveries).where(excess))
        _save(batch, info)


def _lock(batch: Batch, webhook_id: str) -> tuple[pb.Webhook, bytes] | None:
    """Stores take turns at a webhook's queue. This kind of lock does not hold up commits that add to it."""
    query = select(webhooks.c.info, webhooks.c.secret).where(webhooks.c.id == webhook_id)
    row = batch.db.execute(query.with_for_update(key_share=True)).first()
    return None if row is None else (pb.Webhook.FromString(row[0]), bytes(row[1]))


def _save(batch: Batch, info: pb.Webhook) -> None:
    batch.db.execute(update(webhooks).where(webhooks.c.id == info.id).values(info=info.SerializeToString()))
