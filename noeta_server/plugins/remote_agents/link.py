"""A connection to a remote agent, through the SDK's client, and single calls on it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import cast

import grpc
import httpx2
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory
from a2a.types import a2a_pb2 as a2a

from noeta_client.connection import Target, is_loopback
from noeta_client.contract.limits import BLOB_BYTES, MIB
from noeta_client.contract.text import clean, clip
from noeta_client.contract.tracing import with_trace
from noeta_server.plugins.remote_agents.address import Address, Origin, origin_of
from noeta_server.plugins.remote_agents.failures import (
    Refused,
    TooLarge,
    Unanswered,
    Unavailable,
    kind_of,
    words_of,
)
from noeta_server.plugins.tool_server.link import open_channel

_CONNECT_S = 10
_CALL_S = 30
# An agent that replies with a message and no task does all its work within the send.
_SEND_S = 300
_MOST_PAGES = 20
_ERROR_CHARS = 1_000
_BINDINGS = {"JSONRPC": "jsonrpc", "GRPC": "grpc"}


class Link:
    def __init__(self, address: Address, card: a2a.AgentCard, config: ClientConfig) -> None:
        self.card, self._address = card, address
        self._client = ClientFactory(config).create(card)
        # The client has one setting for both, and a send must not wait on a stream.
        self._watcher = ClientFactory(replace(config, streaming=True)).create(card)

    async def send(self, message: a2a.Message) -> a2a.Task | a2a.Message:
        configuration = a2a.SendMessageConfiguration(return_immediately=True)
        request = a2a.SendMessageRequest(message=message, configuration=configuration)
        async with asyncio.timeout(_SEND_S):
            [reply] = [each async for each in self._client.send_message(request, context=self._context())]
        return reply.task if reply.HasField("task") else reply.message

    async def get(self, task_id: str) -> a2a.Task:
        async with asyncio.timeout(_CALL_S):
            return await self._client.get_task(a2a.GetTaskRequest(id=task_id), context=self._context())

    async def probe(self, task_id: str) -> None:
        """Raises if calls do not get through, which a card cannot show, since a proxy may serve that itself.

        Any reply of the server's own will do, even an error, so the task need not exist.
        """
        try:
            await self.get(task_id)
        except Exception as error:
            if kind_of(error) in (Unavailable, Unanswered):
                raise

    async def tasks_in(self, context_id: str) -> list[a2a.Task]:
        request, found = a2a.ListTasksRequest(context_id=context_id, history_length=100), list[a2a.Task]()
        for _ in range(_MOST_PAGES):
            async with asyncio.timeout(_CALL_S):
                page = await self._client.list_tasks(request, context=self._context())
            found += [task for task in page.tasks if task.context_id == context_id]
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        return found

    async def cancel(self, task_id: str) -> None:
        async with asyncio.timeout(_CALL_S):
            await self._client.cancel_task(a2a.CancelTaskRequest(id=task_id), context=self._context())

    async def statuses(self, task_id: str) -> AsyncGenerator[a2a.TaskStatus]:
        """It ends without an error if the stream cannot be had or breaks, since `get` tells the same."""
        stream = self._watcher.subscribe(a2a.SubscribeToTaskRequest(id=task_id), context=self._context())
        with suppress(Exception):
            async with aclosing(cast(AsyncGenerator[a2a.StreamResponse], stream)):
                async for event in stream:
                    if event.HasField("task") or event.HasField("status_update"):
                        yield (event.task if event.HasField("task") else event.status_update).status

    def _context(self) -> ClientCallContext:
        return ClientCallContext(service_parameters=dict(with_trace(tuple(self._address.headers.items()))))


@asynccontextmanager
async def connect(address: Address) -> AsyncIterator[Link]:
    """Whatever fails in the block is raised as a RemoteError."""
    linked = False
    try:
        async with AsyncExitStack() as stack:
            link = await _open(address, stack)
            linked = True
            yield link
    except Exception as error:
        kind = kind_of(error)
        if not linked:
            kind = Refused if issubclass(kind, Refused | TooLarge) else Unavailable
        raise kind(clip(clean(address.scrubbed(words_of(error))), _ERROR_CHARS)) from None


async def _open(address: Address, stack: AsyncExitStack) -> Link:
    http = httpx2.AsyncClient(
        verify=address.tls,
        follow_redirects=False,
        trust_env=not is_loopback(address.origin.host_and_port),
        timeout=httpx2.Timeout(None, connect=_CONNECT_S),
        # The size of a compressed reply says little about the memory that it needs.
        headers={"accept-encoding": "identity"},
        event_hooks={"response": [_limit_size]},
    )
    await stack.enter_async_context(http)
    async with asyncio.timeout(_CALL_S):
        card = await A2ACardResolver(http, address.url).get_agent_card(
            http_kwargs={"headers": address.headers}
        )
    interface, origin = _choose(address, card)
    # The SDK is left no other interface to pick.
    del card.supported_interfaces[:]
    card.supported_interfaces.append(interface)
    config = ClientConfig(streaming=False, httpx_client=http, supported_protocol_bindings=list(_BINDINGS))
    if interface.protocol_binding == "GRPC":
        credentials = grpc.ssl_channel_credentials(address.authorities) if origin.scheme == "https" else None
        channel = await stack.enter_async_context(open_channel(Target(origin.host_and_port), credentials))
        try:
            await asyncio.wait_for(channel.channel_ready(), _CONNECT_S)
        except TimeoutError:
            raise Unavailable(f"no connection to {origin.host_and_port} in {_CONNECT_S} s") from None
        config.grpc_channel_factory = lambda url: channel
    return Link(address, card, config)


def _choose(address: Address, card: a2a.AgentCard) -> tuple[a2a.AgentInterface, Origin]:
    usable = [
        each
        for each in card.supported_interfaces
        if each.protocol_binding in _BINDINGS
        and address.transport in (None, _BINDINGS[each.protocol_binding])
        and each.protocol_version.partition(".")[0] in ("", "1")
    ]
    if not usable:
        raise Refused(f"its card offers no A2A 1.0 interface over {address.transport or 'JSON-RPC or gRPC'}")
    for each in usable:
        # A gRPC address often has no scheme, and then needs TLS if the card did.
        bare = each.protocol_binding == "GRPC" and "://" not in each.url
        with suppress(ValueError):
            origin = origin_of(f"{address.origin.scheme}://{each.url}" if bare else each.url)
            if origin in address.trusted:
                return a2a.AgentInterface.FromString(each.SerializeToString()), origin
    raise Refused(
        f"its card sends calls to {usable[0].url}, another origin; if you trust it, add it to origins="
    )


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > BLOB_BYTES:
                raise TooLarge(f"its reply is over {BLOB_BYTES // MIB} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _limit_size(response: httpx2.Response) -> None:
    if response.is_success and response.headers.get("content-encoding", "identity") != "identity":
        raise TooLarge("its reply is compressed, though it was asked not to be")
    response.stream = _Limited(cast(httpx2.AsyncByteStream, response.stream))
