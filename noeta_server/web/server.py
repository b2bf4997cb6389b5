"""The HTTP port. The libraries behind it load when the first caller connects, so a store starts no slower."""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from noeta_client.connection import Target, aio_channel
from noeta_server.transport.guests import Guest
from noeta_server.transport.listening import ServerTls, listening_socket
from noeta_server.transport.serving import Server
from noeta_server.web import a2a
from noeta_server.web.a2a.addresses import Addresses, Public
from noeta_server.web.calls import Backend
from noeta_server.web.loading import import_on_thread

log = logging.getLogger(__name__)

# gRPC would otherwise fetch megabytes ahead for every stream, whether or not its own reader keeps up.
_NO_READ_AHEAD = ("grpc.http2.bdp_probe", 0)


@dataclass(frozen=True)
class RunningWeb:
    address: str
    # The URL has its scheme, and no final slash.
    url: str


@asynccontextmanager
async def serve_http(
    listen: str,
    store: Target,
    *,
    tls: ServerTls | None = None,
    mesh: bool = False,
    grpc: Server | None = None,
    public: Public | None = None,
) -> AsyncIterator[RunningWeb]:
    """Serve until the block ends. The token in `store` is never used. Raises StartupError.

    A2A's gRPC service is added to `grpc`. Agents' cards give the addresses in `public`.
    """
    public = public or Public()
    public.check()
    context = tls.context() if tls else None
    listener, host = listening_socket(listen, mesh or tls is not None, "--http")
    async with AsyncExitStack() as stack:
        stack.enter_context(listener)
        # Connections inherit this. asyncio does not set it on a socket made with the default protocol.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scheme, address = "https" if tls else "http", f"{host}:{listener.getsockname()[1]}"
        addresses = Addresses(scheme, address, grpc.address if grpc else None, public)
        called, stopping = asyncio.Event(), asyncio.Event()
        backend = Backend(
            await stack.enter_async_context(aio_channel(store, _NO_READ_AHEAD)), store, stopping
        )
        if grpc:
            grpc.guests.add(a2a.SERVICE, partial(_a2a_guest, backend))
        serving = asyncio.create_task(_serve_once_called(listener, backend, context, addresses, called))
        try:
            yield RunningWeb(address, f"{scheme}://{address}")
        finally:
            stopping.set()
            called.set()
            await serving


async def _a2a_guest(backend: Backend) -> Guest:
    guest: Guest = (await a2a.load("grpc_service")).guest(backend)
    return guest


async def _serve_once_called(
    listener: socket.socket,
    backend: Backend,
    context: ssl.SSLContext | None,
    addresses: Addresses,
    called: asyncio.Event,
) -> None:
    loop = asyncio.get_running_loop()
    loop.add_reader(listener.fileno(), called.set)
    try:
        await called.wait()
    finally:
        loop.remove_reader(listener.fileno())
    if backend.stopping.is_set():
        return
    try:
        app = await import_on_thread("noeta_server.web.app")
        await app.serve(listener, backend, context, addresses)
    except Exception:
        log.exception("the HTTP server failed")
        listener.close()
