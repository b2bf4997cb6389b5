"""A session with an MCP server, opened again when it is found dead."""

import asyncio
from collections.abc import Callable
from typing import Any

from mcp import Client, types
from mcp.shared.exceptions import MCPError

from noeta_client.contract.text import clip
from noeta_server.plugins.mcp.transports import Transport
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)

# A command such as npx may download the server first.
_START_SECONDS = 60
_PROBE_SECONDS = 10
_CLOSE_SECONDS = 10
# Refusals that come before a tool runs. After any other error, it may have.
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class Unreachable(Exception):
    """There is no session, so nothing was sent."""


class Lost(Exception):
    """A call was sent, and no result came back."""


class Connection:
    def __init__(self, transport: Callable[[], Transport]) -> None:
        self._transport = transport
        self._lock = asyncio.Lock()
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._release = asyncio.Event()
        self._in_flight = 0

    async def open(self) -> list[types.Tool]:
        """Start a new session, and return the server's tools."""
        await self.aclose()
        self._release = asyncio.Event()
        listed: asyncio.Future[list[types.Tool] | str] = asyncio.Future()
        self._holder = asyncio.create_task(self._hold(listed, self._release))
        outcome = await asyncio.shield(listed)
        if isinstance(outcome, str):
            raise Unreachable(f"cannot connect: {outcome}")
        return outcome

    async def aclose(self) -> None:
        if self._holder is None:
            return
        self._release.set()
        if self._client is not None:
            await asyncio.wait([self._holder], timeout=_CLOSE_SECONDS)
        if not self._holder.cancelling():
            self._holder.cancel()
        await asyncio.wait([self._holder])

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Send a call at most once."""
        client = await self._live_client()
        self._in_flight += 1
        try:
            return await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in _REFUSALS:
                return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)
            raise Lost(_cause(error)) from error
        finally:
            self._in_flight -= 1

    async def _live_client(self) -> Client:
        async with self._lock:
            # A server at work may be too busy for a probe, and replacing it would lose that work.
            if self._client is None or not (self._in_flight or await _answers(self._client)):
                await self.open()
            if self._client is None:
                raise Unreachable("it closed the connection")
            return self._client

    async def _hold(self, listed: asyncio.Future[list[types.Tool] | str], release: asyncio.Event) -> None:
        """The SDK's contexts must be left by the task that entered them, and cancel it when they fail."""
        cause = "it was stopped"
        try:
            async with (
                asyncio.timeout(_START_SECONDS) as limit,
                Client(self._transport(), cache=None, validate_tool_results=False) as client,
            ):
                tools = await _list_tools(client)
                limit.reschedule(None)
                self._client = client
                listed.set_result(tools)
                await release.wait()
        except Exception as error:
            _log.debug("an MCP session failed", exc_info=True)
            cause = f"no answer in {_START_SECONDS} s" if isinstance(error, TimeoutError) else _cause(error)
        finally:
            self._client = None
            if not listed.done():
                listed.set_result(cause)


async def _answers(client: Client) -> bool:
    """Afterwards, a call to a server that had already gone looks like one that it died running."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            # Not every version of the protocol has ping.
            await client.list_tools()
    except Exception:
        return False
    return True


async def _list_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return clip(str(error) or type(error).__name__, 500)
