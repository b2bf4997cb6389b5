"""One session with an MCP server, from its handshake until its last user has left."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from mcp import Client, types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from noeta_server.background import cancel_and_wait
from noeta_server.plugins.mcp.failures import Failure, Lost, NotSent, SessionGone, failure_of
from noeta_server.plugins.mcp.lenience import keep_usable
from noeta_server.plugins.mcp.transports import Transport
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)

# A command such as npx may download the server first.
_START_SECONDS = 60
_CLOSE_SECONDS = 10
_FLUSH_SECONDS = 3
_MAX_PAUSE_SECONDS = 60


class Session:
    """It starts to connect at once. `on_change` is called when the server's tools may have changed."""

    def __init__(
        self, transport: Transport, context: contextvars.Context, on_change: Callable[[], None] | None = None
    ) -> None:
        self.users = 0
        # A retired session gets no new users, and closes when it has none.
        self.retired = False
        self._on_change = on_change
        self._had_a_cancel = False
        self._release = asyncio.Event()
        self._opened: asyncio.Future[Client | Failure] = asyncio.Future()
        # The SDK's contexts must be left by the task that entered them, and cancel it when they fail.
        self.holder = asyncio.create_task(self._hold(transport), context=context)

    @property
    def was_opened(self) -> bool:
        return self._opened.done() and not isinstance(self._opened.result(), Failure)

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        """Whatever goes wrong in the block is raised as a Failure."""
        self.users += 1
        try:
            opened = await asyncio.shield(self._opened)
            if isinstance(opened, Failure):
                raise type(opened)(str(opened))
            try:
                yield opened
            except asyncio.CancelledError:
                self._had_a_cancel = True
                raise
            except Exception as error:
                failure = failure_of(error)
                self.retired |= isinstance(failure, SessionGone)
                raise failure from None
        finally:
            self.users -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        self.retired = True
        if not self.users:
            self._release.set()

    async def aclose(self) -> None:
        self._release.set()
        if self._opened.done():
            await asyncio.wait([self.holder], timeout=_CLOSE_SECONDS)
        if not self.holder.cancelling():
            self.holder.cancel()
        await asyncio.wait([self.holder])

    async def _hold(self, transport: Transport) -> None:
        failure: Failure = NotSent("the connection was closed")
        client = Client(
            transport,
            cache=None,
            validate_tool_results=False,
            middleware=[keep_usable],
            message_handler=self._on_message,
        )
        try:
            async with asyncio.timeout(_START_SECONDS) as limit, client:
                limit.reschedule(None)
                self._opened.set_result(client)
                await self._stay_open(client)
        except TimeoutError:
            failure = NotSent(f"cannot connect: no answer in {_START_SECONDS} s")
        except Exception as error:
            _log.debug("an MCP session failed", exc_info=True)
            failure = failure_of(error)
            if isinstance(failure, Lost):
                # Only the handshake was lost. No call had been sent.
                failure = NotSent(f"cannot connect: {failure}")
        finally:
            self.retired = True
            if not self._opened.done():
                self._opened.set_result(failure)

    async def _stay_open(self, client: Client) -> None:
        modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
        tools = client.server_capabilities.tools
        listeners = []
        if modern and self._on_change and tools and tools.list_changed:
            listeners.append(asyncio.create_task(_listen(client, self._on_change)))
        try:
            await self._release.wait()
        finally:
            await cancel_and_wait(listeners)
        if self._had_a_cancel and not modern:
            # Messages leave in order, so once this is answered the server has had the cancellation.
            with suppress(Exception):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await client.list_tools()

    async def _on_message(self, message: object) -> None:
        if self._on_change and isinstance(message, types.ToolListChangedNotification):
            self._on_change()


async def _listen(client: Client, on_change: Callable[[], None]) -> None:
    """From protocol 2026-07-28, a server reports changes only on a stream that the client asks for."""
    pause = 1
    while True:
        try:
            async with client.listen(tools_list_changed=True) as changes:
                # Changes from before the stream opened are not reported on it.
                on_change()
                async for _ in changes:
                    on_change()
                    pause = 1
        except Exception:
            _log.debug("an MCP server's stream of changes ended", exc_info=True)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _MAX_PAUSE_SECONDS)
