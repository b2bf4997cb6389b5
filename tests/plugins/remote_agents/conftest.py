import pytest


@pytest.fixture
async def remote():
    from tests.support.servers.a2a_agent import Remote

    async with Remote().listening() as running:
        yield running
