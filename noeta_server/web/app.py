"""The ASGI application: the routes, the console's files, the headers of every response, and uvicorn."""

import asyncio
import socket
import ssl
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route as Served
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from noeta_client.errors import Unavailable
from noeta_server.transport.sockets import connection_limit
from noeta_server.web import failures, resending
from noeta_server.web.a2a.addresses import Addresses
from noeta_server.web.a2a.routes import a2a_routes
from noeta_server.web.calls import Backend
from noeta_server.web.connections import Connection, Connections
from noeta_server.web.openapi import document
from noeta_server.web.pacing import paced
from noeta_server.web.reading import read_call
from noeta_server.web.routes import ROUTES, Route
from noeta_server.web.writing import JSON, json_response

CONSOLE = Path(__file__).parent / "console"
_GRACE_S = 2
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}

_Endpoint = Callable[[Request], Awaitable[Response]]


async def serve(
    listener: socket.socket, backend: Backend, context: ssl.SSLContext | None, addresses: Addresses
) -> None:
    protocol: Any = partial(Connection, Connections(connection_limit()))
    config = uvicorn.Config(
        _with_headers(paced(_application(backend, addresses))),
        http=protocol,
        ssl_context_factory=(lambda *_: context) if context else None,
        log_config=None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_S,
    )
    await _Server(config, backend.stopping).serve([listener])


class _Server(uvicorn.Server):
    """A uvicorn server that leaves signals to the process that runs it."""

    def __init__(self, config: uvicorn.Config, stopping: asyncio.Event) -> None:
        super().__init__(config)
        self._stopping = stopping

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stopping.is_set()


def _application(backend: Backend, addresses: Addresses) -> Starlette:
    by_path: dict[str, dict[str, Route]] = defaultdict(dict)
    for route in ROUTES:
        # A schedule's name may hold a slash.
        by_path[route.path.replace("{name}", "{name:path}")][route.method] = route
    served = [Served(path, _endpoint(routes, backend), methods=routes) for path, routes in by_path.items()]
    served += [
        *a2a_routes(backend, addresses),
        Served("/openapi.json", _openapi),
        Served("/", _console),
        Served("/assets/{file:path}", _console),
    ]
    app = Starlette(routes=served, exception_handlers=failures.HANDLERS)
    app.router.redirect_slashes = False
    return app


def _endpoint(routes: dict[str, Route], backend: Backend) -> _Endpoint:
    async def respond(request: Request) -> Response:
        route = routes["GET" if request.method == "HEAD" else request.method]
        call = await read_call(request, route, backend)
        safe = resending.is_safe_to_repeat(route, call)
        try:
            if not safe:
                resending.refuse_a_proxys_retry(request)
            result = await route.handle(call)
        except Unavailable as error:
            if safe:
                raise
            return resending.unknown_outcome(error, route)
        if isinstance(result, Response):
            return result
        response = json_response(result)
        call.reserved.reserve_now(len(response.body))
        call.reserved.shrink(len(response.body))
        return response

    return respond


async def _openapi(_: Request) -> Response:
    return Response(document(), media_type=JSON)


async def _console(request: Request) -> Response:
    file = request.path_params.get("file")
    folder, name = (CONSOLE, "index.html") if file is None else (CONSOLE / "assets", file)
    response = await StaticFiles(directory=folder, check_dir=False).get_response(name, request.scope)
    # A browser keeps the files but checks them each time, so that an upgrade never mixes old files with new.
    response.headers["cache-control"] = "no-cache"
    return response


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped
