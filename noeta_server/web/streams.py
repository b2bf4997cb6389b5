"""Responses that relay a gRPC stream, at the pace of their reader."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from noeta_client import v1 as pb
from noeta_client.errors import NoetaError
from noeta_server.web.calls import Call
from noeta_server.web.failures import error_body
from noeta_server.web.writing import server_sent

EVENT_STREAM = "text/event-stream"
OCTETS = "application/octet-stream"


async def watch(call: Call) -> Response:
    request = pb.WatchRequest(
        task_id=call.path["task_id"], after_seq=call.query.after, live_text=call.query.live_text
    )

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(call.stream(request)) as updates:
            # An ended task that was read to its end sends nothing.
            yield b"".join(server_sent(await anext(updates, pb.WatchResponse())))
            try:
                async for update in updates:
                    yield b"".join(server_sent(update))
            except NoetaError as error:
                yield b"event: error\ndata: %b\n\n" % error_body(error)

    # The first read comes before the status line, so that a refusal gets its own status.
    rest = frames()
    headers = {"content-type": EVENT_STREAM, "x-accel-buffering": "no"}
    return _Relay(await anext(rest), rest, headers, call.backend.stopping)


async def get_blob(call: Call) -> Response:
    headers = {"content-type": OCTETS, "content-disposition": "attachment"}

    async def chunks() -> AsyncGenerator[bytes, None]:
        async with aclosing(call.stream(pb.GetBlobRequest(blob_id=call.path["blob_id"]))) as responses:
            async for response in responses:
                # With the length stated, a reader can tell a download that broke from a whole one.
                headers["content-length"] = str(response.size)
                yield response.chunk

    rest = chunks()
    return _Relay(await anext(rest), rest, headers, call.backend.stopping)


class _Relay(Response):
    """Ends with its source, when its reader leaves, or when the server stops."""

    def __init__(
        self,
        first: bytes,
        rest: AsyncGenerator[bytes, None],
        headers: Mapping[str, str],
        stopping: asyncio.Event,
    ) -> None:
        self._first, self._rest, self._stopping = first, rest, stopping
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] != "HEAD":
                await self._relay(receive, send)
        await send({"type": "http.response.body"})

    async def _relay(self, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as group:
            ends = [self._copy(send), _until_gone(receive), self._stopping.wait()]
            tasks = [group.create_task(end) for end in ends]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()

    async def _copy(self, send: Send) -> None:
        await send({"type": "http.response.body", "body": self._first, "more_body": True})
        self._first = b""
        async for chunk in self._rest:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
