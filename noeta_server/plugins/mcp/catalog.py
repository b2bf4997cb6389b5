"""Keeping a plugin's tools and instructions the same as its server's."""

import asyncio
from contextlib import suppress

from noeta_client.contract.text import clean, clip
from noeta_server.plugins.mcp.choices import Choices
from noeta_server.plugins.mcp.connection import Connection, Listing
from noeta_server.plugins.mcp.failures import Failure
from noeta_server.plugins.mcp.headers import TaskHeaders
from noeta_server.plugins.mcp.tools import McpTool
from noeta_server.sdk.plugin import ChangingPlugin
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)

# Not every server reports changes, and a report can be lost.
_POLL_SECONDS = 60
# The least time between two listings, however often a server reports a change or a call fails.
_MIN_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 15
_INSTRUCTION_CHARS = 20_000


class Catalog:
    def __init__(
        self,
        plugin: ChangingPlugin,
        connection: Connection,
        choices: Choices,
        task_headers: TaskHeaders | None,
    ) -> None:
        self._plugin, self._connection = plugin, connection
        self._choices, self._task_headers = choices, task_headers
        self._listing: Listing | None = None
        # Every name that the server has listed since the runner started.
        self._seen: set[str] = set()
        self._warned: set[str] = set()
        # Why the last try to list the tools failed.
        self._trouble = ""
        # Set after the first try to list the tools, with any fault in the options that the try showed.
        self.tried = asyncio.Event()
        self.mistake = ""

    async def follow(self) -> None:
        """Runs until it is cancelled."""
        stale, pause = self._connection.stale, _MIN_PAUSE_SECONDS
        while True:
            stale.clear()
            listed = await self._refresh()
            self.tried.set()
            pause = _MIN_PAUSE_SECONDS if listed else min(2 * pause, _MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause)
            if listed:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await stale.wait()

    async def _refresh(self) -> bool:
        plugin = self._plugin
        try:
            listing = await self._connection.describe()
        except Failure as failure:
            if str(failure) != self._trouble:
                self._trouble = str(failure)
                _log.warning(
                    "MCP server %r did not list its tools, and will be asked again: %s", plugin.name, failure
                )
            if self._listing is None:
                plugin.unavailable = f"MCP server {plugin.name!r} has not listed its tools: {failure}"
            return False
        self._trouble = ""
        # Some servers list their tools in a new order each time, which would spoil providers' caches.
        listing.tools.sort(key=lambda tool: tool.name)
        if listing != self._listing:
            self._adopt(listing)
        return True

    def _adopt(self, listing: Listing) -> None:
        plugin = self._plugin
        self._listing = listing
        offered = {*(tool.name for tool in listing.tools), *listing.malformed}
        self._seen |= offered
        if unmatched := self._choices.unmatched(self._seen):
            self.mistake = f"it has no tool {unmatched[0]!r}; it has {sorted(offered)}"
            self._warn(self.mistake)
        for name in filter(self._choices.allows, listing.malformed):
            self._warn(f"the tool {name!r} is left out: its description does not follow the protocol")
        plugin.tools = self._tools(listing)
        text = clip(clean(listing.instructions.strip()), _INSTRUCTION_CHARS)
        heading = f"Instructions from the MCP server whose tools are named {plugin.name}__*:"
        plugin.instructions = f"{heading}\n{text}" if text else ""
        plugin.unavailable = ""

    def _tools(self, listing: Listing) -> list[McpTool]:
        choices, tools = self._choices, dict[str, McpTool]()
        if ask_for_all := choices.may_be_unguarded(self._seen):
            self._warn("every call needs approval while a name in approval or exclude matches no tool")
        for listed in listing.tools:
            if not choices.allows(listed.name):
                continue
            options = choices.options(listed.name)
            options["approval"] = ask_for_all or options["approval"]
            try:
                tool = McpTool(self._plugin.name, listed, self._connection, self._task_headers, **options)
            except Exception as error:
                self._warn(f"the tool {listed.name!r} is left out: {error}")
                continue
            if tools.setdefault(tool.name, tool) is not tool:
                self._warn(f"a second tool named {listed.name!r} is left out")
        return list(tools.values())

    def _warn(self, text: str) -> None:
        """Each warning is given once, since the same listing is read again and again."""
        if text not in self._warned:
            self._warned.add(text)
            _log.warning("MCP server %r: %s", self._plugin.name, text)
