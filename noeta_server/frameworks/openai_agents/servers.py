"""MCP servers: connected for the runner, and listed through the turn."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any

from agents import AgentBase, RunContextWrapper
from agents.mcp import MCPServer
from mcp.types import Tool

from noeta_client.contract.text import from_json, to_json
from noeta_server.background import cancel_and_wait
from noeta_server.frameworks.models import fault_of
from noeta_server.frameworks.openai_agents.scope import current
from noeta_server.kernel.task.errors import describe
from noeta_server.sdk.model import ModelError


class _Connection:
    """The SDK must close a connection in the task that opened it, so each has a task of its own."""

    def __init__(self, server: MCPServer) -> None:
        self.server, self.users = server, 0
        self._keeper: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Exception | None] | None = None
        self._lock = asyncio.Lock()

    async def list_tools(self, context: RunContextWrapper[Any] | None, agent: AgentBase[Any] | None) -> Any:
        keeper = None
        try:
            keeper = await self._open()
            return await self.server.list_tools(context, agent)
        except Exception as error:
            async with self._lock:
                if keeper is not None and keeper is self._keeper:
                    await self.close()
            message = f"the MCP server {self.server.name!r} cannot be used: {describe(error)}"
            is_refusal = str(fault_of(error)).startswith(("HTTP 401", "HTTP 403"))
            raise ModelError(message, "fatal" if is_refusal else "transient") from error

    async def _open(self) -> asyncio.Task[None] | None:
        async with self._lock:
            if self._keeper is None and getattr(self.server, "session", None) is not None:
                # The app has connected it, and will close it.
                return None
            if self._keeper is None or self._keeper.done() or self._opened is None:
                self._opened = asyncio.get_running_loop().create_future()
                self._keeper = asyncio.create_task(self._keep(self._opened), context=Context())
            keeper, opened = self._keeper, self._opened
        if error := await asyncio.shield(opened):
            raise error
        return keeper

    async def _keep(self, opened: asyncio.Future[Exception | None]) -> None:
        failure: Exception = ConnectionError("the connection was closed")
        try:
            await self.server.connect()  # type: ignore[no-untyped-call]
            opened.set_result(None)
            await asyncio.Future()
        except Exception as error:
            failure = error
        finally:
            try:
                with suppress(Exception):
                    await self.server.cleanup()  # type: ignore[no-untyped-call]
            finally:
                if not opened.done():
                    opened.set_result(failure)

    async def close(self) -> None:
        if self._keeper is not None:
            await cancel_and_wait([self._keeper])


# Several agents may share a server, and it has only one session.
_connections: dict[int, _Connection] = {}


class Servers:
    """One agent's servers. Each is connected at its first use, so one that is down stops no runner."""

    def __init__(self) -> None:
        self._used: dict[int, _Connection] = {}
        self._runners = 0

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self._runners += 1
        try:
            yield
        finally:
            self._runners -= 1
            while self._used and not self._runners:
                key, connection = self._used.popitem()
                connection.users -= 1
                if not connection.users:
                    await _connections.pop(key).close()

    def durable(self, servers: Iterable[Any]) -> list[Any]:
        return [
            each if isinstance(each, DurableServer) else DurableServer(self._use(each)) for each in servers
        ]

    def _use(self, server: MCPServer) -> _Connection:
        if (key := id(server)) not in self._used:
            self._used[key] = _connections.setdefault(key, _Connection(server))
            self._used[key].users += 1
        return self._used[key]


class DurableServer:
    """It stands in for an MCPServer."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection.server, name)

    async def list_tools(self, run_context: Any = None, agent: Any = None) -> list[Tool]:
        async def listed() -> str:
            tools = await self._connection.list_tools(run_context, agent)
            return to_json([tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools])

        scope = current.get()
        data = await scope.turn.step(f"mcp_tools:{self.name}", listed, scope.lane)
        return [Tool.model_validate(each) for each in from_json(data)]

    async def check(self, run_context: Any, agent: Any) -> None:
        """Raise a ModelError if it is down. A replay lists its tools from the log, without connecting."""
        await self._connection.list_tools(run_context, agent)

    async def call_tool(self, *args: Any, **options: Any) -> Any:
        server = self._connection.server
        try:
            return await server.call_tool(*args, **options)
        except Exception:
            # A cached list would hide that the connection is lost.
            getattr(server, "invalidate_tools_cache", bool)()
            raise
