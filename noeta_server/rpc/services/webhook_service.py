"""The methods of AdminService that manage webhooks."""

import base64
import secrets

from noeta_client import v1 as pb
from noeta_client.contract.names import check_name
from noeta_client.contract.text import clip
from noeta_client.errors import InvalidRequest
from noeta_server.rpc.services.token_service import managed_namespace
from noeta_server.store import Caller, Role, Store
from noeta_server.store.webhooks.addresses import check_url
from noeta_server.store.webhooks.messages import DEFAULT_EVENTS, EVENTS

_SECRET_BYTES = 32


class WebhookMethods:
    _store: Store

    async def AddWebhook(self, request: pb.AddWebhookRequest, caller: Caller) -> pb.AddWebhookResponse:
        request.namespace = managed_namespace(request.namespace, caller)
        check_name(request.request_id, "request_id")
        try:
            check_url(request.url, private=caller.role is Role.ROOT)
        except ValueError as error:
            raise InvalidRequest(f"url cannot be used: {error}") from None
        wanted = set(request.events or DEFAULT_EVENTS)
        if unknown := wanted.difference(EVENTS):
            raise InvalidRequest(
                f"There is no event {clip(min(unknown), 100)!r}; there are {', '.join(EVENTS)}"
            )
        request.events[:] = [each for each in EVENTS if each in wanted]
        secret = secrets.token_bytes(_SECRET_BYTES)
        webhook = await self._store.add_webhook(caller, request, secret)
        return pb.AddWebhookResponse(webhook=webhook, secret=f"whsec_{base64.b64encode(secret).decode()}")

    async def ListWebhooks(self, request: pb.ListWebhooksRequest, caller: Caller) -> pb.ListWebhooksResponse:
        return await self._store.list_webhooks(managed_namespace(request.namespace, caller))

    async def RemoveWebhook(
        self, request: pb.RemoveWebhookRequest, caller: Caller
    ) -> pb.RemoveWebhookResponse:
        namespace = managed_namespace(request.namespace, caller)
        check_name(request.webhook_id, "webhook_id", required=True)
        return pb.RemoveWebhookResponse(
            existed=await self._store.remove_webhook(namespace, request.webhook_id)
        )
