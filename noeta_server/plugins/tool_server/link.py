"""The channel to a tool server, and single calls on it."""

import asyncio

import grpc

from noeta_client import v1 as pb
from noeta_client.connection import Target
from noeta_client.contract.limits import BLOB_BYTES
from noeta_client.contract.text import clip
from noeta_client.contract.tracing import with_trace
from noeta_client.v1.tool_service_pb2_grpc import ToolServiceStub

_OPTIONS = (
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    ("grpc.use_local_subchannel_pool", 1),
    # Stock servers drop a client that pings more often than every five minutes, with its calls.
    ("grpc.keepalive_time_ms", 330_000),
    # Only the tool's own options may decide that a call is sent again.
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", BLOB_BYTES),
)


class Unreachable(Exception):
    """There is no connection, so nothing was sent."""


def open_channel(target: Target, credentials: grpc.ChannelCredentials | None) -> grpc.aio.Channel:
    address = f"dns:///{target.address}"
    options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not target.is_local))]
    if credentials:
        return grpc.aio.secure_channel(address, credentials, options)
    return grpc.aio.insecure_channel(address, options)


class ToolLink:
    def __init__(self, channel: grpc.aio.Channel, target: Target, connect_timeout: float) -> None:
        self._channel, self._target, self._connect_timeout = channel, target, connect_timeout
        self._stub = ToolServiceStub(channel)

    async def describe(self) -> list[pb.ToolInfo]:
        # Past the deadline gRPC says why it could not connect, which `connected` cannot.
        response = await self._stub.DescribeTools(
            pb.DescribeToolsRequest(),
            metadata=self._target.metadata,
            timeout=self._connect_timeout,
            wait_for_ready=True,
        )
        return list(response.tools)

    async def connected(self, within: float) -> None:
        """Afterwards, a call that found no server looks like one that a server died running."""
        seconds = min(within, self._connect_timeout)
        try:
            async with asyncio.timeout(seconds):
                await self._channel.channel_ready()
        except TimeoutError:
            raise Unreachable(f"no connection in {seconds:.2g} s") from None

    async def call(self, request: pb.CallToolRequest, timeout: float | None) -> pb.CallToolResponse:
        """Send a call at most once. Cancelling this cancels the RPC."""
        metadata = with_trace(self._target.metadata)
        response: pb.CallToolResponse = await self._stub.CallTool(request, metadata=metadata, timeout=timeout)
        return response


def cause_of(error: Exception) -> str:
    """One short line."""
    text = f"{error.code().name}: {error.details()}" if isinstance(error, grpc.aio.AioRpcError) else error
    return clip(" ".join(str(text).split()), 1_000)
