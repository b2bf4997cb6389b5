"""What a user says about an MCP server. The SDK is slow to import, so it waits for `connect`."""

import os
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager

from noeta_server.sdk.plugin import Plugin
from noeta_server.startup import StartupError

# No double underscore, which separates it from a tool's name.
_NAME = re.compile(r"(?=.{1,32}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")


class McpServer(Plugin):
    """Offers each tool of an MCP server as `name__tool`. Options name tools as the server does.

    Args:
        command: The program and its arguments, for a server on standard input and output.
        url: The address of a streamable HTTP server.
        env: Variables for `command`, which otherwise gets only the likes of PATH and HOME.
        headers: Sent with each request to `url`.
        approval: Whether a person must allow each call, or the tools for which they must.
        read_only: Tools that change nothing, so calls may run together and be sent again.
        retry_safe: Tools whose calls may be sent again when the answer is lost.
        deferred: The model is sent a tool's schema only after asking for it.
        timeout: Seconds after which a call gets an error result.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str | os.PathLike[str]] = (),
        url: str = "",
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        approval: bool | Collection[str] = True,
        read_only: Collection[str] = (),
        retry_safe: Collection[str] = (),
        deferred: bool = False,
        timeout: float | None = 300,
    ) -> None:
        lists = (command, read_only, retry_safe, () if isinstance(approval, bool) else approval)
        for wrong, advice in (
            (not _NAME.fullmatch(name), "name it with up to 32 ASCII letters, digits and single _ or -"),
            (bool(command) == bool(url), "give either command or url"),
            (
                any(isinstance(each, str) or not isinstance(each, Collection) for each in lists),
                "command, read_only and retry_safe take a list, and approval a list or a bool",
            ),
            (url and not url.lower().startswith(("http://", "https://")), "url must be http:// or https://"),
            ((env and url) or (headers and command), "env goes with command, and headers with url"),
            (
                not all(isinstance(value, str) for value in {**(env or {}), **(headers or {})}.values()),
                "the values of env and headers must be strings",
            ),
            (
                not all(
                    value.isascii() and value.isprintable() for value in map(str, (headers or {}).values())
                ),
                "a header's value must be one line of ASCII",
            ),
            (timeout is not None and not timeout > 0, "timeout must be above 0 seconds"),
        ):
            if wrong:
                raise ValueError(f"MCP server {name!r}: {advice}")
        self.name = name
        self._command, self._url = [os.fspath(word) for word in command], url
        self._env = dict(env or {})
        self._headers = {key: value.strip() for key, value in (headers or {}).items()}
        self._approval = approval if isinstance(approval, bool) else sorted(approval)
        self._read_only, self._retry_safe = sorted(read_only), sorted(retry_safe)
        self._deferred, self._timeout = deferred, timeout
        # Even a command or a URL may hold a secret.
        self.arguments = {
            "approval": self._approval,
            "read_only": self._read_only,
            "retry_safe": self._retry_safe,
        }

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        from noeta_server.plugins.mcp import transports
        from noeta_server.plugins.mcp.connection import Connection, Unreachable
        from noeta_server.plugins.mcp.tools import McpTool

        def transport() -> transports.Transport:
            if self._url:
                return transports.http(self._url, self._headers)
            return transports.stdio(self._command, self._env)

        async with aclosing(Connection(transport)) as connection:
            try:
                listed = await connection.open()
                self._check_named({each.name for each in listed})
                self.tools = [
                    McpTool(
                        self.name,
                        each,
                        connection,
                        approval=self._approval
                        if isinstance(self._approval, bool)
                        else each.name in self._approval,
                        read_only=each.name in self._read_only,
                        retry_safe=each.name in self._retry_safe,
                        deferred=self._deferred,
                        timeout=self._timeout,
                    )
                    for each in listed
                ]
            except (Unreachable, ValueError) as error:
                raise StartupError(f"MCP server {self.name!r}: {' '.join(str(error).split())}") from None
            yield

    def _check_named(self, offered: set[str]) -> None:
        """A slip in `approval` would leave the tool that was meant unguarded."""
        guarded = () if isinstance(self._approval, bool) else self._approval
        if unknown := sorted({*guarded, *self._read_only, *self._retry_safe} - offered):
            raise ValueError(f"it has no tool {unknown[0]!r}; it has {sorted(offered)}")
