"""What a user says about an MCP server. The SDK is slow to import, so it waits for `connect`."""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress

from noeta_server.background import cancel_and_wait
from noeta_server.plugins.mcp.choices import Choices
from noeta_server.plugins.mcp.headers import TaskHeaders
from noeta_server.sdk.headers import checked_headers
from noeta_server.sdk.plugin import ChangingPlugin
from noeta_server.startup import StartupError

# No double underscore, which separates it from a tool's name.
_NAME = re.compile(r"(?=.{1,32}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
# How long a slow server may hold up the start of a runner, and so its other agents.
_START_SECONDS = 20


class McpServer(ChangingPlugin):
    """Offers each tool of an MCP server as `name__tool`. Options name tools as the server does.

    Args:
        command: The program and its arguments, for a server on standard input and output.
        url: The address of a streamable HTTP server.
        env: Variables for `command`, which otherwise gets only the likes of PATH and HOME.
        headers: Sent with each request to `url`.
        task_headers: A function from a call's ToolContext to more headers, for that call alone.
        tools: The only tools to offer. By default, all of them.
        exclude: Tools not to offer.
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
        task_headers: TaskHeaders | None = None,
        tools: Collection[str] | None = None,
        exclude: Collection[str] = (),
        approval: bool | Collection[str] = True,
        read_only: Collection[str] = (),
        retry_safe: Collection[str] = (),
        deferred: bool = False,
        timeout: float | None = 300,
    ) -> None:
        allowed = () if tools is None else tools
        lists = (
            command,
            allowed,
            exclude,
            read_only,
            retry_safe,
            () if isinstance(approval, bool) else approval,
        )
        for wrong, advice in (
            (not _NAME.fullmatch(name), "name it with up to 32 ASCII letters, digits and single _ or -"),
            (bool(command) == bool(url), "give either command or url"),
            (
                any(isinstance(each, str) or not isinstance(each, Collection) for each in lists),
                "command, tools, exclude, read_only and retry_safe take a list; approval, a list or a bool",
            ),
            (url and not url.lower().startswith(("http://", "https://")), "url must be http:// or https://"),
            (
                (env and url) or ((headers or task_headers) and command),
                "env goes with command, and headers and task_headers with url",
            ),
            (
                not all(isinstance(value, str) for value in (env or {}).values()),
                "env takes strings",
            ),
            (not (task_headers is None or callable(task_headers)), "task_headers must be a function"),
            (callable(headers), "headers must be a dict; a function of the task goes in task_headers"),
            (timeout is not None and not timeout > 0, "timeout must be above 0 seconds"),
            (not isinstance(deferred, bool), "deferred must be True or False"),
        ):
            if wrong:
                raise ValueError(f"MCP server {name!r}: {advice}")
        try:
            self._headers = checked_headers(headers or {}, "headers")
        except ValueError as error:
            raise ValueError(f"MCP server {name!r}: {error}") from None
        self.name = name
        self._command, self._url = [os.fspath(word) for word in command], url
        self._env, self._task_headers = dict(env or {}), task_headers
        self._choices = choices = Choices(
            tools=None if tools is None else sorted(tools),
            exclude=sorted(exclude),
            approval=approval if isinstance(approval, bool) else sorted(approval),
            read_only=sorted(read_only),
            retry_safe=sorted(retry_safe),
            deferred=deferred,
            timeout=timeout,
        )
        # Even a command or a URL may hold a secret.
        self.arguments = {
            "approval": choices.approval,
            "read_only": choices.read_only,
            "retry_safe": choices.retry_safe,
            **({} if tools is None else {"tools": choices.tools}),
            **({"exclude": choices.exclude} if exclude else {}),
        }

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        import httpx2

        from noeta_server.plugins.mcp import transports
        from noeta_server.plugins.mcp.catalog import Catalog
        from noeta_server.plugins.mcp.connection import Connection

        if self._command and not shutil.which(self._command[0], path=self._env.get("PATH")):
            raise StartupError(f"MCP server {self.name!r}: there is no program {self._command[0]!r}")
        # Loading certificates is slow, so all sessions share one context.
        tls = httpx2.create_ssl_context() if self._url else None

        def transport(task_headers: Mapping[str, str]) -> transports.Transport:
            if tls is None:
                return transports.stdio(self._command, self._env)
            return transports.http(self._url, {**self._headers, **task_headers}, tls)

        self.tools, self.instructions = (), ""
        self.unavailable = f"MCP server {self.name!r} has not answered yet"
        async with aclosing(Connection(transport, is_process=not self._url)) as connection:
            catalog = Catalog(self, connection, self._choices, self._task_headers)
            following = asyncio.create_task(catalog.follow())
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_START_SECONDS):
                        await catalog.tried.wait()
                if catalog.mistake:
                    raise StartupError(f"MCP server {self.name!r}: {catalog.mistake}")
                yield
            finally:
                await cancel_and_wait([following])
