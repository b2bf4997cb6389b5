"""The HTTP port. The libraries behind it load when the first caller connects, so a store starts no slower."""

import asyncio
import importlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from noeta_client.connection import Target
from noeta_server.transport.listening import ServerTls, listening_socket

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningWeb:
    address: str
    # The URL has its scheme, and no final slash.
    url: str


@asynccontextmanager
async def serve_http(
    listen: str, store: Target, *, tls: ServerTls | None = None, mesh: bool = False
) -> AsyncIterator[RunningWeb]:
    """Serve until the block ends. The token in `store` is never used. Raises StartupError."""
    context = tls.context() if tls else None
    listener, host = listening_socket(listen, mesh or tls is not None, "--http")
    with listener:
        # Connections inherit this. asyncio does not set it on a socket made with the default protocol.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"{host}:{listener.getsockname()[1]}"
        called, stopping = asyncio.Event(), asyncio.Event()
        serving = asyncio.create_task(_serve_once_called(listener, store, context, called, stopping))
        try:
            yield RunningWeb(address, f"{'https' if tls else 'http'}://{address}")
        finally:
            stopping.set()
            called.set()
            await serving


async def _serve_once_called(
    listener: socket.socket,
    store: Target,
    context: ssl.SSLContext | None,
    called: asyncio.Event,
    stopping: asyncio.Event,
) -> None:
    loop = asyncio.get_running_loop()
    loop.add_reader(listener.fileno(), called.set)
    try:
        await called.wait()
    finally:
        loop.remove_reader(listener.fileno())
    if stopping.is_set():
        return
    try:
        # The import runs on a thread, so that the store goes on committing meanwhile.
        app = await asyncio.to_thread(importlib.import_module, "noeta_server.web.app")
        await app.serve(listener, store, context, stopping)
    except Exception:
        log.exception("the HTTP server failed")
        listener.close()
