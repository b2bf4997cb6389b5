"""Adding, listing and removing webhooks."""

import hashlib
import secrets

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_server.store.db.tables import deliveries, webhooks
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller, Role

_MOST_WEBHOOKS = 20


def add(batch: Batch, caller: Caller, request: pb.AddWebhookRequest, secret: bytes) -> pb.Webhook:
    namespace = request.namespace
    name = f"{namespace}/{request.request_id or secrets.token_hex()}"
    webhook_id = f"wh_{hashlib.sha256(name.encode()).hexdigest()[:24]}"
    info = pb.Webhook(
        id=webhook_id,
        url=request.url,
        events=request.events,
        created_at=batch.now,
        created_by=caller.name,
        private_addresses=caller.role is Role.ROOT,
    )
    row = {"secret": secret, "info": info.SerializeToString()}
    existing = list(batch.db.scalars(select(webhooks.c.id).where(webhooks.c.namespace == namespace)))
    if webhook_id in existing:
        batch.db.execute(update(webhooks).where(webhooks.c.id == webhook_id).values(**row))
    elif len(existing) >= _MOST_WEBHOOKS:
        raise InvalidRequest(f"A namespace may have {_MOST_WEBHOOKS} webhooks; remove one first")
    else:
        batch.db.execute(insert(webhooks).values(id=webhook_id, namespace=namespace, **row))
    return info


def remove(batch: Batch, namespace: str, webhook_id: str) -> bool:
    named: ColumnElement[bool] = (webhooks.c.id == webhook_id) & (webhooks.c.namespace == namespace)
    if batch.db.scalar(select(webhooks.c.id).where(named).with_for_update()) is None:
        return False
    batch.db.execute(delete(webhooks).where(named))
    batch.db.execute(delete(deliveries).where(deliveries.c.webhook_id == webhook_id))
    return True


def list_all(db: Connection, namespace: str) -> pb.ListWebhooksResponse:
    pending = select(func.count()).where(deliveries.c.webhook_id == webhooks.c.id).scalar_subquery()
    found = []
    for stored, count in db.execute(
        select(webhooks.c.info, pending).where(webhooks.c.namespace == namespace)
    ):
        info = pb.Webhook.FromString(stored)
        info.pending = count
        found.append(info)
    return pb.ListWebhooksResponse(webhooks=sorted(found, key=lambda info: info.created_at))
