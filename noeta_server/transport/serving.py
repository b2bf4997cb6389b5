"""The gRPC server that the store and every runner use: auth, limits, errors and its orderly stop."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any, NoReturn

import grpc
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from grpc_status import rpc_status

from noeta_client.contract.limits import APPEND_BYTES, BATCH_CREATES, MIB
from noeta_client.errors import DOMAIN, BadToken, Internal, InvalidRequest, NoetaError, Unavailable
from noeta_server.telemetry.incoming import call_metadata
from noeta_server.transport.admission import Admission, Gate, Limits, Ticket
from noeta_server.transport.guards import Authenticate, door_for
from noeta_server.transport.health import Health, Probe
from noeta_server.transport.listening import ServerTls, bind

log = logging.getLogger(__name__)

_Context = grpc.aio.ServicerContext[Any, Any]

# The shortest gap between a client's pings. gRPC's default, five minutes, ends in GOAWAY for most clients.
PING_FLOOR_MS = 5_000
# When stopping: the wait for writes in flight, and then for every other call.
_WRITES_GRACE_S = 10.0
_GRACE_S = 2.0
# Clients refuse 8 KiB of trailers, and the message is in them twice, once percent-encoded.
_MESSAGE_BYTES = 1200
_OPTIONS = (
    # gRPC's default would let a second server share the port and take half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", APPEND_BYTES + MIB),
    ("grpc.keepalive_permit_without_calls", 1),
    # Frees the streams of a peer that vanished without closing its connection.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # By default a burst of more than 1,000 calls is cancelled at random.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)


@dataclass(frozen=True)
class Server:
    address: str


@asynccontextmanager
async def serve_grpc(
    listen: str,
    services: Sequence[tuple[str, object]],
    authenticate: Authenticate,
    *,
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
    what `authenticate` returned for the bearer token; it raises BadToken to refuse the call.
    """
    admission = Admission(limits or Limits())
    names = [name for name, _ in services]
    server = grpc.aio.server(
        handlers=[_service_handler(name, service, authenticate, admission) for name, service in services],
        options=[*_OPTIONS, ("grpc.http2.min_ping_interval_without_data_ms", PING_FLOOR_MS)],
    )
    checks = Health(names, probe)
    health_pb2_grpc.add_HealthServicer_to_server(checks.servicer, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    address = bind(server, listen, tls, mesh)
    if private_socket:
        server.add_insecure_port(f"unix:{private_socket}")
    await checks.start()
    await server.start()
    try:
        yield Server(address)
    finally:
        await checks.stop()
        end_streams()
        await admission.close(_WRITES_GRACE_S)
        await server.stop(_GRACE_S)


def _service_handler(
    name: str, service: object, authenticate: Authenticate, admission: Admission
) -> grpc.GenericRpcHandler:
    """Built from the descriptor, so that no method can be served without auth."""
    methods = descriptor_pool.Default().FindServiceByName(name).methods
    return grpc.method_handlers_generic_handler(
        name,
        {
            m.name: _Method(m, getattr(service, m.name), authenticate, admission.gate(m)).handler()
            for m in methods
        },
    )


class _Method:
    """One RPC, with auth before it and error mapping after it. Requests are parsed only after auth."""

    def __init__(
        self,
        method: MethodDescriptor,
        run: Callable[[Any, Any], Any],
        authenticate: Authenticate,
        gate: Gate,
    ) -> None:
        self._method = method
        self._run = run
        self._gate = gate
        self._door = door_for(authenticate, method)
        self._request = message_factory.GetMessageClass(method.input_type)
        self._streamed_request = method.client_streaming
        self._creates = method.name in ("Create", "CreateBatch")

    def handler(self) -> "grpc.RpcMethodHandler[Any, Any]":
        make, behaviour = {
            (False, False): (grpc.unary_unary_rpc_method_handler, self._respond),
            (True, False): (grpc.stream_unary_rpc_method_handler, self._respond),
            (False, True): (grpc.unary_stream_rpc_method_handler, self._stream),
            (True, True): (grpc.stream_stream_rpc_method_handler, self._stream),
        }[self._streamed_request, self._method.server_streaming]
        # A response may be a packed twin of its type.
        return make(behaviour, response_serializer=methodcaller("SerializeToString"))

    async def _respond(self, received: Any, context: _Context) -> Any:
        try:
            with Ticket(self._gate) as ticket:
                async with self._door(_bearer_token(context)) as caller:
                    return await self._start(received, context, ticket, caller)
        except Exception as error:
            await self._fail(error, context)

    async def _stream(self, received: Any, context: _Context) -> None:
        try:
            with Ticket(self._gate) as ticket:
                async with (
                    self._door(_bearer_token(context)) as caller,
                    aclosing(self._start(received, context, ticket, caller)) as responses,
                ):
                    async for response in responses:
                        ticket.answered(response)
                        await context.write(response)
        except Exception as error:
            await self._fail(error, context)

    def _start(self, received: Any, context: _Context, ticket: Ticket, caller: object) -> Any:
        if self._creates:
            call_metadata.set(context.invocation_metadata())
        request = self._parse_each(received, context) if self._streamed_request else self._parse(received)
        if context.time_remaining() == 0:
            # gRPC's own cancellation may come only after the write has begun.
            raise Unavailable("The call's deadline passed before it began")
        # A longer batch is refused as too large, and must not be told to try again.
        parts = getattr(request, "creates", (request,))[:BATCH_CREATES]
        following = {index for index, part in enumerate(parts) if getattr(part, "follow", 0)}
        ticket.admit(0 if self._streamed_request else len(received), len(parts), following)
        return self._run(request, caller)

    def _parse(self, data: bytes) -> Any:
        try:
            return self._request.FromString(data)
        except DecodeError:
            raise InvalidRequest(
                f"The request is not a valid {self._method.input_type.full_name}: "
                "check its type, and that its strings are UTF-8"
            ) from None

    async def _parse_each(self, received: AsyncIterator[bytes], context: _Context) -> AsyncIterator[Any]:
        async for data in received:
            yield self._parse(data)
        if not self._method.server_streaming:
            # An abandoned upload ends just as a whole one does, but then this raises.
            await context.send_initial_metadata(())

    async def _fail(self, error: Exception, context: _Context) -> NoReturn:
        if isinstance(error, grpc.aio.BaseError):
            raise error  # The caller has gone, or the server has stopped.
        if not isinstance(error, NoetaError):
            log.error("%s failed", self._method.full_name, exc_info=error)
            error = Internal(f"{self._method.name} failed in the server; its log has the cause")
        message = str(error).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
        rich = status_pb2.Status(code=error.code.value[0], message=message)
        rich.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN))
        status = rpc_status.to_status(rich)
        await context.abort(status.code, status.details, status.trailing_metadata)


def _bearer_token(context: _Context) -> str:
    for key, value in context.invocation_metadata() or ():
        if key == "authorization":
            scheme, _, token = str(value).partition(" ")
            if scheme.lower() == "bearer":
                return token.strip()
    raise BadToken('No token: send the metadata "authorization: Bearer TOKEN"; `noeta token` prints it')
