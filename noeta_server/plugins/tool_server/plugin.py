"""What a user says about a tool server, and the connection to it."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

import grpc

from noeta_client import v1 as pb
from noeta_client.connection import TOKEN_TEXT, Target
from noeta_server.plugins.tool_server.link import ToolLink, Unreachable, cause_of, open_channel
from noeta_server.plugins.tool_server.tools import RemoteTool
from noeta_server.sdk.plugin import Plugin
from noeta_server.startup import StartupError


class ToolServer(Plugin):
    """Offers each tool of a ToolService, under the name and with the options that the server gives it.

    Args:
        address: HOST:PORT.
        token: Sent to this server as a bearer token.
        name: The plugin's name. Two servers of one agent need different ones.
        approval: True for every tool, or a list. It adds to what the server asks for.
        timeout: Seconds for a call of a tool that states no timeout.
        connect_timeout: Seconds to wait for a connection, at the start and before a call.
        credentials: For TLS, as from `grpc.ssl_channel_credentials`.
        mesh: A service mesh provides TLS, so an address off this machine needs no credentials.
    """

    def __init__(
        self,
        address: str,
        *,
        token: str = "",
        name: str = "tool_server",
        approval: bool | Collection[str] = (),
        timeout: float | None = 300,
        connect_timeout: float = 10,
        credentials: grpc.ChannelCredentials | None = None,
        mesh: bool = False,
    ) -> None:
        # Not find_target, which would fall back on the store's token.
        target = Target(address.strip(), token.strip())
        for wrong, advice in (
            (not target.is_well_formed, "give its address as HOST:PORT, such as 127.0.0.1:7480"),
            (not TOKEN_TEXT.fullmatch(target.token), "token must be one word of ASCII"),
            (
                not (target.is_local or credentials or mesh),
                "calls would cross the network unencrypted; pass credentials, "
                "or mesh=True if a service mesh provides TLS",
            ),
            (isinstance(approval, str), "approval takes a list or a bool"),
            (timeout is not None and not timeout > 0, "timeout must be above 0 seconds"),
            (not connect_timeout > 0, "connect_timeout must be above 0 seconds"),
        ):
            if wrong:
                raise ValueError(f"Tool server {name!r}: {advice}")
        self.name = name
        self._target, self._credentials = target, credentials
        self._guard_all = approval is True
        self._guarded = set() if isinstance(approval, bool) else set(approval)
        self._timeout, self._connect_timeout = timeout, connect_timeout
        self.arguments = {"approval": self._guard_all or sorted(self._guarded)}

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with open_channel(self._target, self._credentials) as channel:
            link = ToolLink(channel, self._target, self._connect_timeout)
            try:
                self.tools = self._tools(await link.describe(), link)
            except (grpc.aio.AioRpcError, Unreachable, ValueError) as error:
                where = f"Tool server {self.name!r} at {self._target.address}"
                raise StartupError(f"{where}: {cause_of(error)}") from None
            yield

    def _tools(self, listed: list[pb.ToolInfo], link: ToolLink) -> list[RemoteTool]:
        offered = {info.name for info in listed}
        # A slip in `approval` would leave the tool that was meant unguarded.
        if unknown := sorted(self._guarded - offered):
            raise ValueError(f"it has no tool {unknown[0]!r}; it has {sorted(offered)}")
        return [
            RemoteTool(
                info,
                link,
                approval=info.approval or self._guard_all or info.name in self._guarded,
                read_only=info.read_only,
                retry_safe=info.retry_safe,
                deferred=info.deferred,
                timeout=info.timeout if info.HasField("timeout") else self._timeout,
            )
            for info in listed
        ]
