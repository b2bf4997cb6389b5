import pytest

from noeta_server.store import open_store
from tests.support.servers.empty_databases import ensure_sqlite
from tests.support.stores import LEASE, Clock, User, Worker


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["sqlite", "postgres"])
def db_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return ensure_sqlite(tmp_path)


@pytest.fixture
async def store(db_url, clock):
    async with open_store(db_url, clock=clock, lease_s=LEASE) as opened:
        yield opened


@pytest.fixture
async def worker(store):
    return await Worker(store).start()


@pytest.fixture
def user(store, worker):
    """A client of a store on which the agent "desk" is registered."""
    return User(store)
