"""Every test here runs with each framework. Tests of one framework alone are in its own folder."""

import pytest

from noeta_server.frameworks import durable
from tests.support.frameworks import FRAMEWORKS, Shop, build, obey
from tests.support.providers import MockProvider


@pytest.fixture(
    params=[FRAMEWORKS[0], *(pytest.param(name, marks=pytest.mark.long) for name in FRAMEWORKS[1:])]
)
def framework(request):
    return request.param


@pytest.fixture
def provider():
    """It does as each message says, once it has given any entries that a test puts in `first`."""
    with MockProvider(lambda received: mock.first.pop(0) if mock.first else obey(received)) as mock:
        mock.first = []
        yield mock
        assert not mock.refusals


@pytest.fixture
async def shop():
    return Shop()


@pytest.fixture
def desk(framework, provider, shop):
    """`desk(**options)` makes the durable agent anew, as a restart would."""

    def make(tools=None, **options):
        return durable(build(framework, provider, tools or shop.tools), **{"name": "desk"} | options)

    return make
