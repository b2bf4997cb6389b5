"""Reading gRPC requests within limits, so that unfinished ones cannot pile up.

gRPC reads the whole request of a unary method before it calls the handler. Every method is therefore
registered as if its request were a stream, which is the same on the wire, and the handler reads it here.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc

from noeta_client.errors import InvalidRequest, NoetaError, Overloaded, TooLarge, Unavailable
from noeta_server.transport.admission import Pool
from noeta_server.transport.buffers import SMALL_BYTES

Context = grpc.aio.ServicerContext[Any, Any]

# A message's size is unknown until it has arrived, so those that take longer than this are counted instead.
_SLOW_S = 5.0
_TIMEOUT_S = 60.0
# An upload must send this much in each timeout, or a byte now and then could keep its place for ever.
_UPLOAD_STEP_BYTES = 64 * 1024


async def read_request(context: Context, slow: Pool) -> Any:
    """The one message of a call whose request is not a stream."""
    request = await _read(context, slow)
    if request is grpc.aio.EOF:
        raise InvalidRequest("The call had no request; send one")
    return request


async def read_upload(context: Context) -> AsyncIterator[bytes]:
    """The messages of a stream that is answered once it ends."""
    loop = asyncio.get_running_loop()
    owed, deadline = 0, 0.0
    while True:
        if owed <= 0:
            owed, deadline = _UPLOAD_STEP_BYTES, loop.time() + _TIMEOUT_S
        try:
            async with asyncio.timeout_at(deadline):
                data = await context.read()
        except TimeoutError:
            raise _timed_out() from None
        if data is grpc.aio.EOF:
            break
        owed -= len(data)
        yield data
    # An abandoned upload ends just as a whole one does, but then this raises.
    await context.send_initial_metadata(())


async def _read(context: Context, slow: Pool) -> Any:
    loop = asyncio.get_running_loop()
    refusal: Overloaded | None = None
    counted = False

    def count_as_slow() -> None:
        nonlocal refusal, counted
        try:
            slow.take(1, 0)
            counted = True
        except Overloaded as error:
            refusal = error
        deadline.reschedule(loop.time() + (_TIMEOUT_S - _SLOW_S if counted else 0))

    timer = loop.call_later(_SLOW_S, count_as_slow)
    try:
        async with asyncio.timeout(None) as deadline:
            return await context.read()
    except TimeoutError:
        raise refusal or _timed_out() from None
    finally:
        timer.cancel()
        if counted:
            slow.give_back(1, 0)


def _timed_out() -> Unavailable:
    return Unavailable(f"The request stalled for {_TIMEOUT_S:.0f} seconds and was dropped; send it again")


@contextmanager
def ending_quietly_if_gone() -> Iterator[None]:
    """A write to a caller that has left can fail before gRPC notices that it left, and would be logged."""
    try:
        yield
    except grpc.aio.InternalError:
        raise asyncio.CancelledError from None


class OpenServices(grpc.GenericRpcHandler):
    """Health and reflection, which need no token, with the same limits on reading.

    Their libraries register handlers on a server, and this stands in for that server.
    """

    def __init__(self, slow: Pool) -> None:
        self._slow = slow
        self._services: list[grpc.GenericRpcHandler] = []

    def add_generic_rpc_handlers(self, services: Iterable[grpc.GenericRpcHandler]) -> None:
        self._services += services

    def add_registered_method_handlers(self, *_: object) -> None:
        """The libraries give the same handlers again here."""

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        found: Any = next(filter(None, (each.service(handler_call_details) for each in self._services)), None)
        if found is None:
            return None
        return grpc.stream_stream_rpc_method_handler(
            partial(self._serve, found), found.request_deserializer, found.response_serializer
        )

    async def _serve(self, handler: Any, _: object, context: Context) -> None:
        with ending_quietly_if_gone():
            await self._answer(handler, context)

    async def _answer(self, handler: Any, context: Context) -> None:
        try:
            if handler.stream_stream:
                async for response in handler.stream_stream(self._requests(context), context):
                    await context.write(response)
                return
            request = _checked(await read_request(context, self._slow))
            if handler.unary_stream:
                await handler.unary_stream(request, context)
            else:
                await context.write(await handler.unary_unary(request, context))
        except NoetaError as error:
            await context.abort(error.code, str(error))

    async def _requests(self, context: Context) -> AsyncIterator[Any]:
        while (request := await _read(context, self._slow)) is not grpc.aio.EOF:
            yield _checked(request)


def _checked(request: Any) -> Any:
    """A health watch keeps its request, and reflection sends it back, so a large one would stay in memory."""
    if request.ByteSize() > SMALL_BYTES:
        raise TooLarge(f"The request is over the limit of {SMALL_BYTES // 1024} KiB")
    return request
