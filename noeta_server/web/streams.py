"""Responses that relay a gRPC stream, at the pace of their reader."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from noeta_client import v1 as pb
from noeta_client.contract.limits import CHUNK_BYTES
from noeta_client.errors import NoetaError
from noeta_client.operations.requests import random_key
from noeta_server.web.calls import Call
from noeta_server.web.failures import error_body
from noeta_server.web.tasks import IDEMPOTENCY_KEY
from noeta_server.web.writing import HEARTBEAT, named_event, server_sent

EVENT_STREAM = "text/event-stream"
EVENT_HEADERS = {"content-type": EVENT_STREAM, "x-accel-buffering": "no"}
OCTETS = "application/octet-stream"


async def watch(call: Call) -> Response:
    return await _event_stream(call, _events(call))


async def ask(call: Call) -> Response:
    body = call.body
    request = pb.PostRequest(
        task_id=call.path["task_id"],
        dedupe_key=call.headers[IDEMPOTENCY_KEY] or random_key(),
        follow=pb.FOLLOW_REPLY,
        live_text=body.live_text,
    )
    say = request.body.message
    say.message.content.add(text=body.input)
    say.context_json = body.context_json
    say.secrets.update(body.secrets)

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(call.follow(request)) as updates:
            async for update in updates:
                kind = update.WhichOneof("update") or "heartbeat"
                yield HEARTBEAT if kind == "heartbeat" else named_event(kind, getattr(update, kind))

    return await _event_stream(call, frames())


async def _event_stream(call: Call, events: AsyncGenerator[bytes, None]) -> Response:
    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(events):
            # An ended task that was read to its end sends nothing.
            yield await anext(events, b"")
            try:
                while True:
                    yield await anext(events)
            except StopAsyncIteration:
                pass
            except NoetaError as error:
                yield b"event: error\ndata: %b\n\n" % error_body(error)

    # The first read comes before the status line, so that a refusal gets its own status.
    rest = frames()
    return Relay(await anext(rest), rest, EVENT_HEADERS, call.backend.stopping)


async def _events(call: Call) -> AsyncGenerator[bytes, None]:
    """Yield the task's events. A page that does not fit in memory is dropped, and read again when it does."""
    request = pb.WatchRequest(
        task_id=call.path["task_id"],
        after_seq=call.query.after,
        live_text=call.query.live_text,
        message_id=call.query.message_id,
    )
    while True:
        async with aclosing(call.follow(request)) as updates:
            async for update in updates:
                frame = b"".join(server_sent(update))
                size = len(frame)
                seq = update.page.events[-1].seq if update.page.events else request.after_seq
                del update
                if not call.reserved.try_reserve(size):
                    del frame
                    break
                request.after_seq = seq
                yield frame
                del frame
                call.reserved.release()
            else:
                return
        await call.reserved.reserve(size)


async def get_blob(call: Call) -> Response:
    request = pb.GetBlobRequest(blob_id=call.path["blob_id"])
    headers = {"content-type": OCTETS, "content-disposition": "attachment"}

    async def chunks() -> AsyncGenerator[bytes, None]:
        async with aclosing(call.follow(request)) as responses:
            async for response in responses:
                # With the length stated, a reader can tell a download that broke from a whole one.
                headers["content-length"] = str(response.size)
                chunk = response.chunk
                request.offset += len(chunk)
                yield chunk

    await call.reserved.reserve(CHUNK_BYTES)
    rest = chunks()
    return Relay(await anext(rest), rest, headers, call.backend.stopping)


class Relay(Response):
    """A streamed response that ends with its source, when its reader leaves, or when the server stops."""

    def __init__(
        self,
        first: bytes,
        rest: AsyncGenerator[bytes, None],
        headers: Mapping[str, str],
        stopping: asyncio.Event | None = None,
    ) -> None:
        """Without `stopping`, the source must end by itself when the server stops."""
        self._first, self._rest, self._stopping = first, rest, stopping or asyncio.Event()
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] != "HEAD":
                await self._relay(receive, send)
        await send({"type": "http.response.body"})

    async def _relay(self, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as group:
            ends = [self._copy(send), until_gone(receive), self._stopping.wait()]
            tasks = [group.create_task(end) for end in ends]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()

    async def _copy(self, send: Send) -> None:
        await send({"type": "http.response.body", "body": self._first, "more_body": True})
        self._first = b""
        async for chunk in self._rest:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            del chunk  # The next one may be long in coming.


async def until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
