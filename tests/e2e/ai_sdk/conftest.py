"""A team's backend on a loopback port, and a Node process that stands for the browser."""

import asyncio
import json
import socket
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from noeta_client import NoetaError
from noeta_client.ai_sdk import HEADERS
from tests.support.examples import node_and_modules


def backend(chat):
    async def send(request):
        return StreamingResponse(await chat.send(await request.body()), headers=HEADERS)

    async def resume(request):
        stream = await chat.resume(request.query_params["reply"])
        return StreamingResponse(stream, headers=HEADERS) if stream else Response(status_code=204)

    async def stop(request):
        await chat.stop((await request.json())["id"])
        return Response(status_code=204)

    async def history(request):
        return JSONResponse(await chat.history())

    routes = [
        Route("/chat", send, methods=["POST"]),
        Route("/chat/one/stream", resume),
        Route("/chat/one/stop", stop, methods=["POST"]),
        Route("/chat/one", history),
    ]
    refused = {NoetaError: lambda request, error: Response(error.reason, 400)}
    return Starlette(routes=routes, exception_handlers=refused)


class Page:
    """`await page(command, argument)` runs a command of browser.mjs, and notes what the page then holds."""

    def __init__(self, process, api):
        self._process, self._api = process, api

    async def __call__(self, command, argument=None):
        self._process.stdin.write(json.dumps([command, argument]).encode() + b"\n")
        state = json.loads(await self._process.stdout.readline())
        self.messages, self.error, self.finishes = state["messages"], state["error"], state["finishes"]
        return state.get("result")

    async def reload(self):
        await self("load", self._api)

    @property
    def parts(self):
        return self.messages[-1]["parts"]

    @property
    def noeta(self):
        return self.messages[-1]["metadata"]["noeta"]

    @property
    def shown(self):
        """The last message as the docs say to draw it: texts, and each call with its state."""
        return [
            part["text"] if "text" in part else f"{part['type']} {part['state']}"
            for part in self.parts
            if part["type"] != "step-start" and "providerMetadata" not in part
        ]


@pytest.fixture
async def open_page():
    """`await open_page(chat)` serves that UIChat, and returns a Page that has loaded it."""
    node, modules = node_and_modules()
    async with AsyncExitStack() as stack:

        async def start(chat):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(backend(chat), log_config=None))
            serving = asyncio.create_task(server.serve([listener]))
            script = Path(__file__).with_name("browser.mjs")
            process = await asyncio.create_subprocess_exec(
                node, script, modules, stdin=PIPE, stdout=PIPE, limit=2**24
            )

            @stack.push_async_callback
            async def stop():
                process.kill()
                await process.wait()
                server.should_exit = True
                await serving

            page = Page(process, f"http://127.0.0.1:{listener.getsockname()[1]}/chat")
            await page.reload()
            return page

        yield start
