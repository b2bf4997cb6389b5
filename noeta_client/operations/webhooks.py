"""Managing webhooks. Each operation is safe to resend."""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.operations.requests import random_key
from noeta_client.transport.session import Session, Steps


def add_webhook(
    session: Session, url: str, *, events: Sequence[str] | None = None, namespace: str | None = None
) -> Steps[pb.AddWebhookResponse]:
    """Have the store post events to a URL. The signing `secret` is shown only once."""
    fields = {"url": url, "events": events, "namespace": namespace, "request_id": random_key()}
    request = from_builtins(fields, pb.AddWebhookRequest)
    added: pb.AddWebhookResponse = yield from session.call(session.admin.AddWebhook, lambda: request)
    return added


def webhooks(session: Session, *, namespace: str | None = None) -> Steps[list[pb.Webhook]]:
    """A namespace's webhooks, each with its backlog and its last error."""
    request = from_builtins({"namespace": namespace}, pb.ListWebhooksRequest)
    return list((yield from session.call(session.admin.ListWebhooks, lambda: request)).webhooks)


def remove_webhook(session: Session, webhook_id: str, *, namespace: str | None = None) -> Steps[bool]:
    """Remove a webhook and the messages that wait for it, and return whether there was one."""
    request = from_builtins({"webhook_id": webhook_id, "namespace": namespace}, pb.RemoveWebhookRequest)
    return bool((yield from session.call(session.admin.RemoveWebhook, lambda: request)).existed)
