"""The way to one MCP server: a shared session that is replaced when it fails, and sessions for one call."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcp import Client, types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from noeta_server.plugins.mcp.failures import Failure, Lost, NotSent, Refused, SessionGone
from noeta_server.plugins.mcp.lenience import MALFORMED
from noeta_server.plugins.mcp.session import Session
from noeta_server.plugins.mcp.transports import Transport

_PROBE_SECONDS = 10
_LIST_SECONDS = 60


@dataclass
class Listing:
    """What a server says of itself."""

    instructions: str
    tools: list[types.Tool] = field(default_factory=list)
    # The names of tools whose descriptions break the protocol.
    malformed: list[str] = field(default_factory=list)


class Connection:
    """`transport` is given the headers of one task, if there are any."""

    def __init__(self, transport: Callable[[Mapping[str, str]], Transport], *, is_process: bool) -> None:
        self._transport, self._is_process = transport, is_process
        self._shared: Session | None = None
        self._sessions: set[Session] = set()
        self._calls_in_flight = 0
        self._probing = asyncio.Lock()
        # Set when the tools may differ from those that were last listed.
        self.stale = asyncio.Event()

    async def aclose(self) -> None:
        await asyncio.gather(*(session.aclose() for session in self._sessions))

    async def describe(self) -> Listing:
        """Raises Failure."""
        try:
            return await self._list(await self._shared_session())
        except SessionGone:
            return await self._list(await self._shared_session())

    async def call(
        self, name: str, arguments: dict[str, Any], headers: Mapping[str, str] | None
    ) -> types.CallToolResult:
        """Have the server run a call at most once. Raises Failure."""
        if headers is not None:
            # A server may tie a session or a cookie to whoever opened it, so these are never shared.
            session = self._track(Session(self._transport(headers), contextvars.copy_context()))
            try:
                return await self._call(session, name, arguments)
            finally:
                session.retire()
        try:
            return await self._call(await self._shared_session(), name, arguments)
        except SessionGone:
            return await self._call(await self._shared_session(), name, arguments)

    async def _call(self, session: Session, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        self._calls_in_flight += 1
        try:
            async with session.client() as client:
                return await client.call_tool(name, arguments)
        except Failure:
            # The server may have restarted, or withdrawn the tool.
            self.stale.set()
            raise
        finally:
            self._calls_in_flight -= 1

    async def _list(self, session: Session) -> Listing:
        try:
            async with session.client() as client, asyncio.timeout(_LIST_SECONDS):
                listing, cursor = Listing(await _instructions(client)), None
                while True:
                    page = await client.list_tools(cursor=cursor)
                    listing.tools += page.tools
                    listing.malformed += (page.meta or {}).get(MALFORMED, [])
                    if not (cursor := page.next_cursor):
                        return listing
        except Lost:
            # The server may have been replaced by one that speaks another version of the protocol.
            if not (session.users or self._is_process):
                session.retire()
            raise

    async def _shared_session(self) -> Session:
        if self._is_process:
            async with self._probing:
                # A server at work may be too busy for a probe, and replacing it would lose that work.
                last = self._shared
                if (
                    last
                    and last.was_opened
                    and not (last.retired or self._calls_in_flight or await _answers(last))
                ):
                    last.retire()
        if self._shared is None or self._shared.retired:
            if self._shared is not None and self._shared.was_opened:
                self.stale.set()
            # It outlives the task that happened to need it first, so it takes nothing from that task.
            self._shared = self._track(Session(self._transport({}), contextvars.Context(), self.stale.set))
        return self._shared

    def _track(self, session: Session) -> Session:
        self._sessions.add(session)
        session.holder.add_done_callback(lambda _: self._sessions.discard(session))
        return session


async def _instructions(client: Client) -> str:
    if client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        return client.instructions or ""
    # These versions have no handshake to repeat after a restart, so the server is asked again.
    discovered = await client.session.send_discover(client.protocol_version)
    return str(discovered.get("instructions") or "")


async def _answers(session: Session) -> bool:
    """Afterwards, a call to a process that had already gone looks like one that it died running."""
    with suppress(Lost, NotSent):
        with suppress(Refused):
            async with session.client() as client, asyncio.timeout(_PROBE_SECONDS):
                # Not every version of the protocol has ping.
                await client.list_tools()
        return True
    return False
