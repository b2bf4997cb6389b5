"""The official A2A client, over each transport."""

from contextlib import AsyncExitStack

import pytest

from tests.support.a2a_clients import TRANSPORTS, official_client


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
