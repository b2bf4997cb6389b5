"""Sending the messages that are due. Each webhook has a worker of its own, so none waits for another."""

import asyncio
import importlib
import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Self

from noeta_client import v1 as pb
from noeta_client.errors import NoetaError
from noeta_server.background import cancel_and_wait
from noeta_server.store.db.database import Database
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.writer import Writer
from noeta_server.store.webhooks import queue, registry
from noeta_server.store.webhooks.messages import LEARN_S, Subscribers

log = logging.getLogger(__name__)


class Sender:
    def __init__(self, database: Database, writer: Writer, subscribers: Subscribers) -> None:
        self._read, self._writer = database.read, writer
        self._subscribers = subscribers
        self._workers: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(list(self._workers.values()))

    async def add(self, caller: Caller, request: pb.AddWebhookRequest, secret: bytes) -> pb.Webhook:
        """Once this returns, every store adds messages for the new webhook."""
        self._subscribers.namespaces.add(request.namespace)
        webhook = await self._writer.submit(lambda batch: registry.add(batch, caller, request, secret))
        if self._subscribers.shared:
            await asyncio.sleep(LEARN_S)
        return webhook

    async def send_due(self) -> None:
        """Start a worker for each webhook that has a message due and no worker."""
        if self._subscribers.stale:
            await self._read(self._subscribers.refresh)
        if self._subscribers.namespaces:
            for webhook_id in await self._read(queue.due_webhooks, self._writer.clock()):
                if webhook_id not in self._workers:
                    self._workers[webhook_id] = asyncio.create_task(self._work(webhook_id))

    async def _work(self, webhook_id: str) -> None:
        # A slow name server must not use up the threads that the rest of the store shares.
        resolver = ThreadPoolExecutor(1, "webhook")
        try:
            # The HTTP library takes long to import, and most stores never need it.
            posting = await asyncio.to_thread(importlib.import_module, f"{__package__}.posting")
            while taken := await self._writer.submit(partial(queue.take, webhook_id=webhook_id)):
                tries = list(zip(taken.deliveries, await posting.post_all(taken, resolver), strict=True))
                await self._writer.submit(partial(queue.record, webhook_id=webhook_id, tries=tries))
        except NoetaError as error:
            log.debug("The messages of webhook %s must wait: %s", webhook_id, error)
        except Exception:
            log.exception("Sending to webhook %s failed on a fault in the store", webhook_id)
        finally:
            resolver.shutdown(wait=False)
            del self._workers[webhook_id]
