"""The gRPC server that the store and every runner use: auth, limits, errors and its orderly stop."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import grpc
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc
from grpc_status import rpc_status

from noeta_client.contract.limits import APPEND_BYTES, MIB
from noeta_client.errors import (
    DOMAIN,
    BadToken,
    Internal,
    InvalidRequest,
    NoetaError,
    Overloaded,
    Unavailable,
)
from noeta_server.transport.admission import Admission, Limits, MethodLimits, Permit
from noeta_server.transport.buffers import SMALL_BYTES, Reservation
from noeta_server.transport.guards import Authenticate, authorizer_for, namespace_finder
from noeta_server.transport.guests import Guest, Guests, Reflection, Refusal
from noeta_server.transport.health import Health, Probe
from noeta_server.transport.listening import ServerTls, bind
from noeta_server.transport.receiving import (
    Context,
    OpenServices,
    ending_quietly_if_gone,
    read_request,
    read_upload,
)
from noeta_server.transport.sockets import connection_limit, disconnect
from noeta_server.transport.trace_context import call_metadata
from noeta_server.transport.traffic import Kind, Traffic, plain_traffic

log = logging.getLogger(__name__)

# The shortest gap between a client's pings. gRPC's default, five minutes, ends in GOAWAY for most clients.
PING_FLOOR_MS = 5_000
# A server that is stopping waits this long for writes in flight, and then this long for every other call.
_WRITES_GRACE_S = 10.0
_GRACE_S = 2.0
# Clients refuse 8 KiB of trailers, and the message is in them twice, once percent-encoded.
_MESSAGE_BYTES = 1200
_OPTIONS = (
    # gRPC's default would let a second server share the port and take half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", APPEND_BYTES + MIB),
    ("grpc.keepalive_permit_without_calls", 1),
    # Pings free the streams of a peer that vanished without closing its connection.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A connection that makes no call must not keep its place under the limit on connections.
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 300_000),
    # By default a burst of more than 1,000 calls is cancelled at random.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)


@dataclass(frozen=True)
class Server:
    address: str
    guests: Guests


@asynccontextmanager
async def serve_grpc(
    listen: str,
    services: Sequence[tuple[str, object]],
    authenticate: Authenticate,
    *,
    traffic: Callable[[MethodDescriptor], Traffic] = plain_traffic,
    mesh: bool = False,
    tls: ServerTls | None = None,
    limits: Limits | None = None,
    probe: Probe | None = None,
    end_streams: Callable[[], None] = lambda: None,
    private_socket: Path | None = None,
) -> AsyncIterator[Server]:
    """Serve each (full service name, object) until the block ends.

    The object has `async def Method(self, request, caller)` for every method of the service: an async
    generator where the response streams, and given an async iterator where the request does. `caller` is
    what `authenticate` returned for the bearer token; it raises BadToken to refuse the call. `traffic`
    says which limit each method counts against.
    """
    admission = Admission(limits or Limits())
    names = [name for name, _ in services]
    checks = Health(names, probe)
    open_services: Any = OpenServices(admission.slow_without_token)
    health_pb2_grpc.add_HealthServicer_to_server(checks.servicer, open_services)
    handlers = [
        _service_handler(name, service, authenticate, admission, traffic) for name, service in services
    ]
    guests = Guests(partial(_guest_handler, limits or Limits()))
    server = grpc.aio.server(
        handlers=[*handlers, open_services, guests],
        options=[
            *_OPTIONS,
            ("grpc.http2.min_ping_interval_without_data_ms", PING_FLOOR_MS),
            ("grpc.max_allowed_incoming_connections", connection_limit()),
        ],
    )
    reflected = [*names, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(  # type: ignore[no-untyped-call]
        Reflection(reflected, guests), open_services
    )
    address = bind(server, listen, tls, mesh)
    if private_socket:
        server.add_insecure_port(f"unix:{private_socket}")
    await checks.start()
    await server.start()
    try:
        yield Server(address, guests)
    finally:
        await checks.stop()
        end_streams()
        await admission.close(_WRITES_GRACE_S)
        await server.stop(_GRACE_S)


def _guest_handler(limits: Limits, name: str, guest: Guest) -> grpc.GenericRpcHandler:
    """A guest is counted apart, since its calls would otherwise crowd out those that it makes in turn."""
    return _service_handler(name, guest.service, guest.guard, Admission(limits), guest.traffic)


def _service_handler(
    name: str,
    service: object,
    authenticate: Authenticate,
    admission: Admission,
    traffic: Callable[[MethodDescriptor], Traffic],
) -> grpc.GenericRpcHandler:
    """Build the handler from the descriptor, so that no method can be served without authorization."""
    methods = descriptor_pool.Default().FindServiceByName(name).methods
    return grpc.method_handlers_generic_handler(
        name,
        {
            m.name: _Method(
                m, getattr(service, m.name), authenticate, admission.limits_for(traffic(m))
            ).handler()
            for m in methods
        },
    )


class _Method:
    """One RPC, with auth before it and error mapping after it. Requests are read only after auth."""

    def __init__(
        self,
        method: MethodDescriptor,
        run: Callable[[Any, Any], Any],
        authenticate: Authenticate,
        limits: MethodLimits,
    ) -> None:
        self._method = method
        self._run = run
        self._limits = limits
        self._authorize = authorizer_for(authenticate, method)
        self._namespace_of = namespace_finder(authenticate)
        self._request = message_factory.GetMessageClass(method.input_type)
        self._streamed_request = method.client_streaming

    def handler(self) -> "grpc.RpcMethodHandler[Any, Any]":
        if self._method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(self._stream)
        return grpc.stream_unary_rpc_method_handler(self._respond)

    async def _respond(self, messages: Any, context: Context) -> bytes:
        try:
            with Permit(self._limits) as permit:
                async with self._authorize(_bearer_token(context)) as caller:
                    responding = await self._start(messages, context, permit, caller)
                    data: bytes = (await responding).SerializeToString()
            if len(data) > SMALL_BYTES and self._limits.responses:
                self._hold_until_sent(Reservation(self._limits.responses), len(data), context)
            return data
        except Exception as error:
            data = b""
            await self._fail(error, context)

    def _hold_until_sent(self, reserved: Reservation, size: int, context: Context) -> None:
        """Keep the bytes reserved until this task ends, since gRPC sends them after the handler returns."""
        self._reserve(reserved, size)
        sending, task = ExitStack(), asyncio.current_task()
        assert task is not None
        sending.enter_context(reserved)
        sending.enter_context(reserved.waiting_for_peer(partial(disconnect, context.peer())))
        task.add_done_callback(lambda _: sending.close())

    async def _stream(self, messages: Any, context: Context) -> None:
        try:
            with Permit(self._limits) as permit:
                async with (
                    self._authorize(_bearer_token(context)) as caller,
                    aclosing(await self._start(messages, context, permit, caller)) as responses,
                ):
                    await self._write_each(responses, context, permit)
        except Exception as error:
            await self._fail(error, context)

    async def _write_each(self, responses: AsyncIterator[Any], context: Context, permit: Permit) -> None:
        limits = self._limits
        reserved = Reservation(limits.responses) if limits.responses else None
        with reserved or nullcontext():
            async for response in responses:
                permit.answered(response)
                data = response.SerializeToString()
                del response
                if reserved and (reserved.size or len(data) > SMALL_BYTES):
                    self._reserve(reserved, len(data))
                    with reserved.waiting_for_peer(partial(disconnect, context.peer())):
                        await context.write(data)
                    # A read keeps its reservation to the end, since an export could not resume after a
                    # refusal.
                    if limits.traffic.kind is not Kind.READ:
                        reserved.release()
                else:
                    await context.write(data)
                # A stream may now be idle for long, and must not keep its last message meanwhile.
                del data

    def _reserve(self, reserved: Reservation, size: int) -> None:
        try:
            reserved.reserve_now(size)
        except Overloaded as refusal:
            if self._limits.traffic.kind in (Kind.READ, Kind.STREAM):
                raise
            # OVERLOADED promises that nothing was written, and this call's write has been made.
            raise Unavailable(str(refusal)) from None

    async def _start(self, messages: Any, context: Context, permit: Permit, caller: object) -> Any:
        if self._limits.traffic.traced:
            call_metadata.set(context.invocation_metadata())
        if self._streamed_request:
            size = 0
            request = self._parse_each(messages if self._method.server_streaming else read_upload(context))
        else:
            data = await read_request(context, self._limits.pools.slow)
            size, request = len(data), self._parse(data)
        if context.time_remaining() == 0:
            # gRPC's own cancellation may come only after the write has begun.
            raise Unavailable("The call's deadline passed before it began")
        permit.admit(size, self._limits.traffic.follows(request), self._namespace_of(caller))
        return self._run(request, caller)

    def _parse(self, data: bytes) -> Any:
        try:
            return self._request.FromString(data)
        except DecodeError:
            raise InvalidRequest(
                f"The request is not a valid {self._method.input_type.full_name}: "
                "check its type, and that its strings are UTF-8"
            ) from None

    async def _parse_each(self, received: AsyncIterator[bytes]) -> AsyncIterator[Any]:
        async for data in received:
            yield self._parse(data)

    async def _fail(self, error: Exception, context: Context) -> NoReturn:
        with ending_quietly_if_gone():
            if isinstance(error, grpc.aio.BaseError):
                raise error  # The caller has gone, or the server has stopped.
            status = self._status(error)
            await context.abort(status.code, status.details, status.trailing_metadata)

    def _status(self, error: Exception) -> grpc.Status:
        if not isinstance(error, NoetaError | Refusal):
            log.error("%s failed", self._method.full_name, exc_info=error)
            error = Internal(f"{self._method.name} failed in the server; its log has the cause")
        # gRPC keeps the error in a reference cycle, so its frames would hold their messages until the garbage
        # collector runs.
        traceback.clear_frames(error.__traceback__)
        message = str(error).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
        rich = status_pb2.Status(code=error.code.value[0], message=message)
        domain, details = (error.domain, error.details) if isinstance(error, Refusal) else (DOMAIN, ())
        for detail in (error_details_pb2.ErrorInfo(reason=error.reason, domain=domain), *details):
            rich.details.add().Pack(detail)
        return rpc_status.to_status(rich)


def _bearer_token(context: Context) -> str:
    for key, value in context.invocation_metadata() or ():
        if key == "authorization":
            scheme, _, token = str(value).partition(" ")
            if scheme.lower() == "bearer":
                return token.strip()
    raise BadToken('No token: send the metadata "authorization: Bearer TOKEN"; `noeta token` prints it')
