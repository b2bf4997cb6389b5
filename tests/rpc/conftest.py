import grpc
import pytest
from support.wire import Wire


@pytest.fixture
async def wire(server):
    """Stubs on a channel with gRPC's default limits, with the agent "desk" registered."""
    async with grpc.aio.insecure_channel(server.address) as channel:
        connected = Wire(channel, server.token)
        await connected.register()
        yield connected
