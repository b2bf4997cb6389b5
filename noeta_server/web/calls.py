"""One HTTP request, read, and the gRPC calls made on its behalf."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_client.connection import Target
from noeta_client.transport.failures import backoff, stated_reason, translate
from noeta_server.transport.buffers import Reservation

# A stream is cancelled once its HTTP reader has kept it waiting this long. The store would otherwise hold
# the next message, and in the end would close the one connection that all of this server's calls share.
_UNREAD_S = 1.0


class _LeftUnread(Exception):
    pass


@dataclass(frozen=True)
class Backend:
    channel: grpc.aio.Channel
    target: Target
    stopping: asyncio.Event


@dataclass(frozen=True)
class Call:
    backend: Backend
    metadata: tuple[tuple[str, str], ...] = field(repr=False)
    # This is the memory that is reserved for the response.
    reserved: Reservation
    path: Mapping[str, str] = field(default_factory=dict)
    # These are only the headers that the route names.
    headers: Mapping[str, str] = field(default_factory=dict)
    # The query and the body are messages of the route's types, or None.
    query: Any = None
    body: Any = None

    async def ask(self, request: Message) -> Any:
        """Call the RPC that takes this request, and return its response, or its first if it streams."""
        async with aclosing(self.stream(request)) as responses:
            # Read to the end, or the call would count as cancelled.
            return [response async for response in responses][0]  # noqa: RUF015

    async def follow(self, request: Message) -> AsyncGenerator[Any, None]:
        """A stream for a reader that may stall. It is reopened with `request`, which the caller advances."""
        pauses, begun = backoff(), False
        while True:
            try:
                async with aclosing(self.stream(request)) as responses:
                    async for response in responses:
                        begun = True
                        yield response
                        del response
                return
            except _LeftUnread:
                pass
            except errors.Overloaded:
                if not begun:
                    raise
            await asyncio.sleep(next(pauses))

    async def stream(self, request: Message) -> AsyncGenerator[Any, None]:
        method = method_taking(request.DESCRIPTOR)
        channel = self.backend.channel
        start: Any = channel.unary_stream if method.server_streaming else channel.unary_unary
        rpc = start(
            f"/{method.containing_service.full_name}/{method.name}",
            type(request).SerializeToString,
            message_factory.GetMessageClass(method.output_type).FromString,
        )(request, metadata=self.metadata)
        try:
            if method.server_streaming:
                while (response := await rpc.read()) is not grpc.aio.EOF:
                    timer = asyncio.get_running_loop().call_later(_UNREAD_S, rpc.cancel)
                    try:
                        yield response
                    finally:
                        timer.cancel()
                    # A stream may now be idle for long, and must not keep its last message meanwhile.
                    del response
                    if rpc.cancelled():
                        raise _LeftUnread
            else:
                yield await rpc
        except grpc.aio.AioRpcError as error:
            kind = errors.BY_REASON.get(stated_reason(error))
            raise (kind(error.details()) if kind else translate(error, self.backend.target)) from None
        finally:
            rpc.cancel()


@cache
def method_taking(request: Any) -> MethodDescriptor:
    """Find the RPC that takes this request type. Each RPC has a type of its own."""
    files = {
        each.DESCRIPTOR.file
        for each in vars(pb).values()
        if isinstance(each, type) and issubclass(each, Message)
    }
    services: list[Any] = [service for file in files for service in file.services_by_name.values()]
    method: MethodDescriptor = next(m for s in services for m in s.methods if m.input_type is request)
    return method
