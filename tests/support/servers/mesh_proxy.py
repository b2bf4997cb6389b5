"""A proxy that, as a service mesh does, can answer with an error after it has passed a request on."""

import json
from contextlib import asynccontextmanager

import httpx2
from starlette.requests import Request
from starlette.responses import Response

from tests.support.servers.a2a_agent import serving_on, unopened_socket

_PASSED_ON = ("authorization", "a2a-version", "content-type")


class MeshProxy:
    """`lost` and `blocked` list, by A2A method, the statuses to answer with after or without forwarding."""

    def __init__(self, upstream):
        self._upstream, self._socket = upstream, unopened_socket()
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.lost, self.blocked, self.forwarded = {}, {}, []

    async def _serve(self, scope, receive, send):
        request = Request(scope, receive)
        response = await self._respond(request, await request.body())
        await response(scope, receive, send)

    async def _respond(self, request, body):
        method = json.loads(body)["method"] if body else "card"
        if self.blocked.get(method):
            return Response(status_code=self.blocked[method].pop(0))
        if method == "SubscribeToTask":
            # Replies are read whole here, so the caller is left to poll.
            return Response(status_code=501)
        self.forwarded.append(method)
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        reply = await self._http.request(request.method, request.url.path, content=body, headers=headers)
        if self.lost.get(method):
            return Response(status_code=self.lost[method].pop(0))
        return Response(reply.text.replace(self._upstream, self.url), reply.status_code)

    @asynccontextmanager
    async def listening(self):
        async with (
            httpx2.AsyncClient(base_url=self._upstream, trust_env=False, timeout=None) as self._http,
            serving_on(self._socket, self._serve),
        ):
            yield self
