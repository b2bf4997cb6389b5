"""Services of other protocols that share a gRPC server's port, and load when they are first needed."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from grpc_reflection.v1alpha import reflection

from noeta_server.transport.guards import Guard
from noeta_server.transport.receiving import Context, ending_quietly_if_gone
from noeta_server.transport.traffic import Traffic

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Guest:
    """What `serve_grpc` takes for a service of its own."""

    service: object
    guard: Guard
    traffic: Callable[[MethodDescriptor], Traffic]


class NotServed(Exception):
    """A guest cannot be loaded. The text tells the caller why."""


class Refusal(Exception):
    """An error in a guest's own protocol."""

    def __init__(
        self, code: grpc.StatusCode, message: str, domain: str, reason: str, details: Sequence[Message] = ()
    ) -> None:
        super().__init__(message)
        self.code, self.domain, self.reason, self.details = code, domain, reason, details


class Guests(grpc.GenericRpcHandler):
    def __init__(self, handler_of: Callable[[str, Guest], grpc.GenericRpcHandler]) -> None:
        self._handler_of = handler_of
        self._loaders: dict[str, Callable[[], Awaitable[Guest]]] = {}
        self._handlers: dict[str, grpc.GenericRpcHandler] = {}

    def add(self, name: str, load: Callable[[], Awaitable[Guest]]) -> None:
        """Serve the service with this full name. `load` may raise NotServed."""
        self._loaders[name] = load

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        name = handler_call_details.method.rpartition("/")[0].removeprefix("/")
        if name in self._handlers:
            return self._handlers[name].service(handler_call_details)
        if name in self._loaders:
            return grpc.stream_stream_rpc_method_handler(
                partial(self._first_call, name, handler_call_details)
            )
        return None

    async def load_all(self) -> list[str]:
        """Return the names of the guests that can be served."""
        for name in self._loaders:
            with suppress(NotServed):
                await self._load(name)
        return list(self._handlers)

    async def _load(self, name: str) -> grpc.GenericRpcHandler:
        if name not in self._handlers:
            try:
                guest = await self._loaders[name]()
            except NotServed:
                raise
            except Exception:
                log.exception("cannot load %s", name)
                raise NotServed(f"The server cannot load {name}; its log has the cause") from None
            # Several calls may have waited for the same load, and all must share one handler's limits.
            self._handlers.setdefault(name, self._handler_of(name, guest))
        return self._handlers[name]

    async def _first_call(
        self, name: str, details: grpc.HandlerCallDetails, messages: Any, context: Context
    ) -> None:
        with ending_quietly_if_gone():
            try:
                method: Any = (await self._load(name)).service(details)
            except NotServed as error:
                await context.abort(grpc.StatusCode.UNIMPLEMENTED, str(error))
            if method is None:
                await context.abort(grpc.StatusCode.UNIMPLEMENTED, f"{name} has no such method")
            if method.stream_stream:
                await method.stream_stream(messages, context)
            else:
                await context.write(await method.stream_unary(messages, context))


class Reflection:
    """The reflection service. A guest's descriptors exist only once it has loaded."""

    def __init__(self, names: Sequence[str], guests: Guests) -> None:
        self._names, self._guests = names, guests

    async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:
        servicer: Any = reflection.aio.ReflectionServicer([*self._names, *await self._guests.load_all()])
        async for response in servicer.ServerReflectionInfo(requests, context):
            yield response
