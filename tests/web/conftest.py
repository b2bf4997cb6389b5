import httpx2
import pytest


@pytest.fixture
async def http(web, server):
    headers = {"Authorization": f"Bearer {server.token}"}
    async with httpx2.AsyncClient(
        base_url=web.url, headers=headers, trust_env=False, timeout=60
    ) as connected:
        yield connected
