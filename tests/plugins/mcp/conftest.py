from contextlib import aclosing

import pytest

from tests.support.servers.mcp_site import Site


@pytest.fixture
async def site(request):
    """It speaks the current protocol, unless the test's parameter is "legacy"."""
    legacy = getattr(request, "param", "") == "legacy"
    async with aclosing(Site(legacy=legacy, instructions="Echo before you hold.")) as running:
        await running.start()
        yield running
