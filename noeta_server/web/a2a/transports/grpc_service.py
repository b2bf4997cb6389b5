"""A2A over gRPC, as a guest on the store's port. It reaches the store as any other client does."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.grpc_handler import GrpcHandler, GrpcServerCallContextBuilder
from a2a.types import a2a_pb2
from a2a.utils.constants import VERSION_HEADER
from a2a.utils.errors import A2AError, InvalidParamsError
from google.protobuf.descriptor import MethodDescriptor

from noeta_client import v1 as pb
from noeta_client.errors import Unavailable
from noeta_server.transport.buffers import BufferPool, Reservation
from noeta_server.transport.guards import Authorizer, Guard
from noeta_server.transport.guests import Guest
from noeta_server.transport.trace_context import call_metadata
from noeta_server.transport.traffic import Kind, Traffic
from noeta_server.web.a2a.methods.handler import Handler
from noeta_server.web.a2a.sizes import check_values
from noeta_server.web.a2a.transports import access
from noeta_server.web.a2a.transports.errors import grpc_error
from noeta_server.web.a2a.transports.stopping import STOPPING, cut_short_by
from noeta_server.web.calls import Backend, Call
from noeta_server.web.offloading import on_thread_if_large
from noeta_server.web.pacing import response_pool
from noeta_server.web.reading import call_metadata_of

_METHODS = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name


def guest(backend: Backend) -> Guest:
    return Guest(_Service(), _Guard(backend, response_pool()), _traffic)


def _traffic(method: MethodDescriptor) -> Traffic:
    stays_open = method.server_streaming or method.name == "SendMessage"
    return Traffic(Kind.STREAM if stays_open else Kind.READ, traced=True)


@dataclass(frozen=True)
class _Caller:
    call: Call
    token: str
    namespace: str


class _Guard(Guard):
    def __init__(self, backend: Backend, responses: BufferPool) -> None:
        self._backend, self._responses = backend, responses

    def authorizer(self, method: MethodDescriptor) -> Authorizer:
        return partial(self._authorize, method.name)

    def namespace_of(self, caller: _Caller) -> str:
        return caller.namespace

    @asynccontextmanager
    async def _authorize(self, method: str, token: str) -> AsyncIterator[_Caller]:
        if self._backend.stopping.is_set():
            raise Unavailable(STOPPING)
        with Reservation(self._responses) as reserved:
            call = Call(self._backend, call_metadata_of(f"Bearer {token}"), reserved)
            async with cut_short_by(self._backend.stopping.wait()):
                caller = await call.ask(pb.GetCallerRequest())
                access.check_role(caller, method)
                yield _Caller(call, token, caller.namespace)


class _Given(GrpcServerCallContextBuilder):
    def build(self, context: Any) -> ServerCallContext:
        assert isinstance(context, ServerCallContext)
        return context


class _Methods(GrpcHandler):
    """The SDK's servicer. It is given a finished context, and leaves errors to the server."""

    async def abort_context(self, error: A2AError, context: Any) -> NoReturn:
        raise error


class _Service:
    """Has each method of the service, in the form that `serve_grpc` calls."""

    def __init__(self) -> None:
        self._methods = _Methods(Handler(), _Given())

    def __getattr__(self, name: str) -> Any:
        run = self._stream if _METHODS[name].server_streaming else self._answer
        return partial(run, getattr(self._methods, name))

    async def _answer(self, method: Any, request: Any, caller: _Caller) -> Any:
        try:
            return await method(request, await _context(request, caller))
        except Exception as error:
            raise grpc_error(error) from error.__cause__

    async def _stream(self, method: Any, request: Any, caller: _Caller) -> AsyncIterator[Any]:
        try:
            async with aclosing(method(request, await _context(request, caller))) as responses:
                async for response in responses:
                    yield response
                    del response
        except Exception as error:
            raise grpc_error(error) from error.__cause__


async def _context(request: Any, caller: _Caller) -> ServerCallContext:
    metadata = {key: str(value) for key, value in call_metadata.get() or ()}
    access.check_version(metadata.get(VERSION_HEADER.lower(), ""))
    if not request.tenant:
        raise InvalidParamsError("Set the request's tenant to the agent's name, as the agent's card says")
    await on_thread_if_large(request.ByteSize(), check_values, request)
    traced = call_metadata_of(f"Bearer {caller.token}", metadata.get("traceparent", ""))
    call = replace(caller.call, metadata=traced)
    return access.call_context(call, await access.find_agent(call, request.tenant))
