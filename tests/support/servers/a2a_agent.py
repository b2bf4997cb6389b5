"""An agent behind the A2A SDK's own request handler, which starts a task for each message that it is sent."""

import asyncio
import json
import socket
from collections import defaultdict
from contextlib import asynccontextmanager

import grpc
import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as a2a
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse

from noeta_server.background import cancel_and_wait


def text(words):
    return [a2a.Part(text=words)]


def rpc_error(code, message="No."):
    return JSONResponse({"jsonrpc": "2.0", "error": {"code": code, "message": message}})


async def echo(task, message):
    await task.add_artifact(text(f"Did: {message.parts[0].text}"))
    await task.complete()


def unopened_socket():
    """It has its port, and refuses connections until it is served."""
    bound = socket.socket()
    bound.bind(("127.0.0.1", 0))
    return bound


@asynccontextmanager
async def serving_on(bound, app, **tls):
    config = uvicorn.Config(app, interface="asgi3", lifespan="off", log_config=None, **tls)
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    # Uvicorn's own loop and shutdown poll, which would add a fifth of a second to each test.
    await server.startup([bound])
    try:
        yield
    finally:
        server.servers[0].close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await cancel_and_wait(list(server.server_state.tasks))


class Remote(AgentExecutor):
    """`work(updater, message)` is the agent. `intercept(method, forward)` may answer a request first.

    The card's method is "card", and that of a GetTask before any message is "probe".
    """

    def __init__(self, certificate=None):
        self._tls = {"ssl_certfile": certificate.cert, "ssl_keyfile": certificate.key} if certificate else {}
        self.work, self.intercept, self.makes_tasks = echo, None, True
        self.messages, self.task_ids, self.requests = [], [], []
        # Set once the server has answered a request of that method.
        self.served = defaultdict(asyncio.Event)
        self.started, self.cancelled = asyncio.Event(), asyncio.Event()
        self._socket = unopened_socket()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._socket.getsockname()[1]}"
        self.card = a2a.AgentCard(
            name="remote",
            description="Does as the test says.",
            version="1",
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[a2a.AgentSkill(id="all", name="all", description="Anything.", tags=["test"])],
            capabilities=a2a.AgentCapabilities(streaming=True),
            supported_interfaces=[
                a2a.AgentInterface(url=f"{self.url}/", protocol_binding="JSONRPC", protocol_version="1.0")
            ],
        )
        self._handler = DefaultRequestHandler(self, InMemoryTaskStore(), self.card)
        routes = [*create_agent_card_routes(self.card), *create_jsonrpc_routes(self._handler, "/")]
        self._app = Starlette(routes=routes)

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        self.task_ids.append(context.task_id)
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if self.makes_tasks:
            if context.current_task is None:
                status = a2a.TaskStatus(state=a2a.TASK_STATE_SUBMITTED)
                ids = {"id": context.task_id, "context_id": context.context_id}
                await event_queue.enqueue_event(a2a.Task(**ids, status=status, history=[context.message]))
            await updater.start_work()
        self.started.set()
        await self.work(updater, context.message)

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
        self.cancelled.set()

    async def _serve(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        method = json.loads(body)["method"] if body else "card"
        if method == "GetTask" and not self.messages:
            method = "probe"
        self.requests.append((method, request.headers))

        async def forward(*, reply=True):
            unread = [{"type": "http.request", "body": body}]

            async def read():
                return unread.pop() if unread else await receive()

            await self._app(scope, read, send if reply else lambda message: asyncio.sleep(0))

        response = await self.intercept(method, forward) if self.intercept else None
        await (response(scope, receive, send) if response else forward())
        self.served[method].set()

    @asynccontextmanager
    async def listening(self):
        """Until this is entered, connections are refused."""
        try:
            async with serving_on(self._socket, self._serve, **self._tls):
                yield self
        finally:
            await self._handler.aclose()

    @asynccontextmanager
    async def over_grpc(self, servicer=GrpcHandler):
        """The card then offers only gRPC, at the origin that this gives."""
        server = grpc.aio.server()
        add_A2AServiceServicer_to_server(servicer(self._handler), server)
        interface = self.card.supported_interfaces[0]
        interface.protocol_binding = "GRPC"
        interface.url = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        try:
            yield f"http://{interface.url}"
        finally:
            await server.stop(None)
