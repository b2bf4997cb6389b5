"""The official A2A client, over each transport."""

from contextlib import AsyncExitStack

import pytest

from tests.support.a2a_clients import TRANSPORTS, official_client, raw_caller


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
async def connect(web, server, transport):
    """`await connect(name, token=..., streaming=...)` reads the agent's card, and returns a client for it."""
    async with AsyncExitStack() as clients:

        async def start(name, token=server.token, **config):
            connecting = official_client(f"{web.url}/a2a/{name}", token, transport, **config)
            return await clients.enter_async_context(connecting)

        yield start


@pytest.fixture
async def raw(web, server, transport):
    """Sends any method with any token, and without reading a card first."""
    async with raw_caller(transport, web.url, server.address, server.token) as caller:
        yield caller
