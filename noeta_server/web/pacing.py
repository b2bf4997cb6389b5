"""Moving request and response bodies at their peers' pace, within a bound on the total that is held."""

import asyncio
from dataclasses import dataclass
from functools import partial

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from noeta_client.contract.limits import ITEM_BYTES, MIB
from noeta_client.errors import TooLarge
from noeta_server.transport.buffers import BufferPool, Reservation
from noeta_server.web.connections import ABORT
from noeta_server.web.failures import BodyTimeout

# Room for the largest item once base64 and escapes have grown it.
BODY_BYTES = 2 * ITEM_BYTES
# The total for request bodies. Responses have as much again.
POOL_BYTES = 64 * MIB
# A peer has made progress when it has sent or read this much, so a slow drip counts as a stall.
_STEP_BYTES = 64 * 1024
_BODY_STEP_S = 20.0
_STALLED_S = 3.0


@dataclass(frozen=True)
class Buffers:
    """What one request holds, until it has been answered."""

    body: Reservation
    response: Reservation


def response_pool() -> BufferPool:
    return BufferPool("responses that wait for their readers", POOL_BYTES, _STALLED_S)


def paced(app: ASGIApp) -> ASGIApp:
    """Gives each request its `state.buffers`, and sends its response one step at a time."""
    bodies = BufferPool("request bodies", POOL_BYTES, _STALLED_S)
    responses = response_pool()

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        with Reservation(bodies) as body, Reservation(responses) as response:
            scope["state"]["buffers"] = Buffers(body, response)
            await app(scope, receive, partial(_send_in_steps, send, response, scope))

    return wrapped


async def _send_in_steps(send: Send, reserved: Reservation, scope: Scope, message: Message) -> None:
    """uvicorn waits for the connection to drain before each message, and copies the whole of what it gets."""
    body = message.get("body", b"")
    for start in range(0, max(len(body), 1), _STEP_BYTES):
        end = start + _STEP_BYTES
        more = end < len(body) or message.get("more_body", False)
        with reserved.waiting_for_peer(scope["state"][ABORT]):
            await send({**message, "body": body[start:end], "more_body": more} if body else message)


async def read_body(request: Request, reserved: Reservation) -> bytes:
    """Room for the whole body is reserved after its first step, so a small one never waits for room."""
    declared = int(request.headers.get("content-length", 0))
    _check_size(declared)
    chunks, received = request.stream(), bytearray()
    try:
        while True:
            goal = len(received) + _STEP_BYTES
            async with asyncio.timeout(_BODY_STEP_S) as deadline:
                with reserved.waiting_for_peer(partial(_expire, deadline)):
                    while len(received) < goal:
                        if (chunk := await anext(chunks, None)) is None:
                            return bytes(received)
                        received += chunk
                        _check_size(len(received))
            await reserved.reserve(max(declared or BODY_BYTES, len(received)))
    except TimeoutError:
        raise BodyTimeout from None
    finally:
        # An exception's traceback would otherwise keep the bytes until the next garbage collection.
        received.clear()


def _expire(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(0)


def _check_size(size: int) -> None:
    if size > BODY_BYTES:
        raise TooLarge(f"The body is over the limit of {BODY_BYTES // MIB} MiB; send less")
