"""A2A over HTTP: the card, and JSON-RPC with server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from a2a.server.context import ServerCallContext, apply_request_tenant
from a2a.utils.constants import VERSION_HEADER
from google.protobuf.json_format import MessageToDict
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from noeta_client import v1 as pb
from noeta_client.errors import Unavailable
from noeta_server.web.a2a.addresses import Addresses
from noeta_server.web.a2a.transports import access
from noeta_server.web.a2a.transports.card import card_of
from noeta_server.web.a2a.transports.errors import RequestId, json_rpc_error
from noeta_server.web.a2a.transports.json_rpc import (
    METHODS,
    STREAMED,
    Envelope,
    read_envelope,
    read_params,
    write_result,
)
from noeta_server.web.a2a.transports.stopping import STOPPING, cut_short_by
from noeta_server.web.calls import Backend, Call
from noeta_server.web.failures import STATUS_HEADERS, BodyTimeout
from noeta_server.web.offloading import on_thread_if_large
from noeta_server.web.pacing import read_body
from noeta_server.web.reading import bare_call
from noeta_server.web.streams import EVENT_HEADERS, Relay, until_gone
from noeta_server.web.writing import HEARTBEAT, JSON

# The official Python client gives up after five silent seconds by default.
HEARTBEAT_S = 3.0


async def card(request: Request, backend: Backend, addresses: Addresses) -> Response:
    call = bare_call(request, backend)
    access.check_role(await call.ask(pb.GetCallerRequest()))
    agent = await access.find_agent(call, request.path_params["name"])
    fields = MessageToDict(card_of(agent, addresses, request.headers.get("host", "")))
    return _json(call, msgspec.json.encode(fields))


async def json_rpc(request: Request, backend: Backend) -> Response:
    request_id: RequestId = None
    try:
        call = bare_call(request, backend)
        # Only the store knows the tokens. Asking it first keeps a stranger's body out of memory.
        caller = await call.ask(pb.GetCallerRequest())
        access.check_role(caller)
        agent = await access.find_agent(call, request.path_params["name"].removesuffix("/"))
        envelope, size = await _read(request)
        request_id = envelope.id
        access.check_role(caller, envelope.method)
        version = request.headers.get(VERSION_HEADER) or request.query_params.get(VERSION_HEADER, "")
        access.check_version(version)
        params = await on_thread_if_large(size, read_params, envelope)
        context = access.call_context(call, agent)
        apply_request_tenant(context, params.tenant)
        if envelope.method not in STREAMED:
            async with cut_short_by(backend.stopping.wait()), cut_short_by(until_gone(request.receive)):
                result = await METHODS[envelope.method](params, context)
            return _json(call, await _written(envelope, params, result))
        frames = _with_heartbeats(call, _frames(call, envelope, params, context), request_id)
        # The first read comes before the status line, so that a refusal gets its own status.
        return Relay(await anext(frames), frames, EVENT_HEADERS)
    except (ClientDisconnect, BodyTimeout):
        raise
    except Exception as error:
        status, body = json_rpc_error(error, request_id)
        return Response(body, status, STATUS_HEADERS.get(status), JSON)


async def _read(request: Request) -> tuple[Envelope, int]:
    reserved = request.state.buffers.body
    body = await read_body(request, reserved)
    reserved.shrink(len(body))
    return await on_thread_if_large(len(body), read_envelope, body), len(body)


async def _written(envelope: Envelope, params: Any, result: Any) -> bytes:
    return await on_thread_if_large(result.ByteSize(), write_result, envelope, params, result)


def _json(call: Call, body: bytes) -> Response:
    call.reserved.reserve_now(len(body))
    call.reserved.shrink(len(body))
    return Response(body, media_type=JSON)


async def _frames(
    call: Call, envelope: Envelope, params: Any, context: ServerCallContext
) -> AsyncGenerator[bytes, None]:
    async with aclosing(METHODS[envelope.method](params, context)) as events:
        async for event in events:
            frame = b"data: %b\n\n" % await _written(envelope, params, event)
            del event
            await call.reserved.reserve(len(frame))
            yield frame
            del frame  # The next one may be long in coming.
            call.reserved.release()


async def _with_heartbeats(
    call: Call, frames: AsyncGenerator[bytes, None], request_id: RequestId
) -> AsyncGenerator[bytes, None]:
    """Pass the frames on, one at a time. An error is raised if nothing has been sent, or else is the last."""
    stopping = asyncio.create_task(call.backend.stopping.wait())
    reading = asyncio.ensure_future(anext(frames, b""))
    begun = False
    try:
        while True:
            await asyncio.wait(
                [reading, stopping],
                timeout=HEARTBEAT_S if begun else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if reading.done():
                if begun and not reading.result():
                    return
                yield reading.result()
                begun, reading = True, asyncio.ensure_future(anext(frames, b""))
            elif stopping.done():
                raise Unavailable(STOPPING)
            else:
                yield HEARTBEAT
    except Exception as error:
        if not begun:
            raise
        yield b"event: error\ndata: %b\n\n" % json_rpc_error(error, request_id)[1]
    finally:
        stopping.cancel()
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)
        await frames.aclose()
