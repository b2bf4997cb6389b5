"""The MCP SDK's own HTTP server, on the test's event loop, with ways to make it misbehave."""

import asyncio
import json
import socket
from contextlib import nullcontext

import uvicorn
from mcp.server.mcpserver import Context, MCPServer


class _Uvicorn(uvicorn.Server):
    capture_signals = staticmethod(nullcontext)


class Site:
    """With `legacy`, it speaks only the versions of the protocol that have sessions."""

    def __init__(self, *, legacy=False, instructions=None):
        self.legacy = legacy
        self.server = MCPServer("site", instructions=instructions, log_level="CRITICAL")
        # The method and headers of each POST.
        self.posts = []
        # By method: an HTTP status, or a function from the params to a result, to answer with.
        self.forced = {}
        self.held, self.cancelled, self.release = asyncio.Queue(), asyncio.Queue(), asyncio.Event()
        self._serving, self._port_holder = None, _bound(0)
        self._port = self._port_holder.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}/mcp"

        @self.server.tool()
        def echo(text: str) -> str:
            return text

        @self.server.tool()
        async def hold(n: int, ctx: Context) -> int:
            self.held.put_nowait((n, ctx.request_context.request.scope["client"]))
            try:
                await self.release.wait()
            except asyncio.CancelledError:
                self.cancelled.put_nowait(n)
                raise
            return n

    async def start(self):
        self._app = self.server.streamable_http_app()
        self._web = _Uvicorn(uvicorn.Config(self._serve, interface="asgi3", log_config=None))
        listener = _bound(self._port)
        listener.listen(2048)
        self._serving = asyncio.create_task(self._web.serve([listener]))
        while not (self._web.started or self._serving.done()):
            await asyncio.sleep(0.01)

    async def stop(self):
        """Connections are refused until it is started again, and its sessions are forgotten."""
        if self._serving:
            for listening in self._web.servers:
                listening.close()
            self._web.should_exit = True
            while not self._serving.done():
                self.drop()
                await asyncio.wait([self._serving], timeout=0.05)
            self._serving = None

    async def aclose(self):
        self.release.set()
        await self.stop()
        self._port_holder.close()

    def drop(self, peers=None):
        """Reset the connections from these addresses, or all of them."""
        for connection in list(self._web.server_state.connections):
            if peers is None or connection.client in peers:
                connection.transport.abort()

    async def _serve(self, scope, receive, send):
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        if parts[-1]["type"] != "http.request":
            return None
        message = json.loads(b"".join(part["body"] for part in parts))
        method = message.get("method")
        self.posts.append((method, {name.decode(): value.decode() for name, value in scope["headers"]}))
        forced = 400 if self.legacy and method == "server/discover" else self.forced.get(method)
        if forced is None:

            async def replay():
                return parts.pop(0) if parts else await receive()

            return await self._app(scope, replay, send)
        status, body = forced, b""
        if callable(forced):
            result = {"resultType": "complete", **forced(message.get("params", {}))}
            status, body = 200, json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()
        headers = [(b"content-type", b"application/json"), (b"retry-after", b"7")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        return await send({"type": "http.response.body", "body": body})


def _bound(port):
    """One socket that never listens keeps the port while the server is down."""
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    bound.bind(("127.0.0.1", port))
    return bound
