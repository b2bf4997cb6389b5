import pytest

from noeta_client.content import text_message
from noeta_server.kernel.agent.request import ModelRequest
from tests.support.providers import APIS, MockProvider


@pytest.fixture
def provider():
    with MockProvider() as running:
        yield running


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def model(provider, api):
    return provider.model(api)


class Asking:
    """`await ask(model, *messages)` makes one try, and keeps what was shown live."""

    def __init__(self):
        self.text = self.thinking = ""

    def write(self, text, *, thinking=False):
        if thinking:
            self.thinking += text
        else:
            self.text += text

    async def __call__(self, model, *messages, **fields):
        return await model.complete(ModelRequest(messages=messages or [text_message("Hi")], **fields), self)


@pytest.fixture
def ask():
    return Asking()
