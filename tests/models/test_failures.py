"""Each failure is one try, and says what the runner should do about it."""

import asyncio
import email.utils
import socket
import subprocess
import sys
import time

import pytest

from noeta_client.content import text_of
from noeta_server.models import AnthropicModel, ModelError, resolve_model
from tests.support.loop_time import hurried, skip_ahead
from tests.support.providers import Raw, Reply, Status

FAULTS = [
    (Status(429), "transient"),
    (Status(529, "Overloaded", "overloaded_error"), "transient"),
    (Status(500, headers={"x-should-retry": "false"}), "fatal"),
    (Status(429, code="insufficient_quota"), "fatal"),
    (Status(400, "No such field", "invalid_request_error"), "fatal"),
    (Status(400, "prompt is too long: 9 tokens > 8 maximum", "invalid_request_error"), "overflow"),
    (Status(400, code="context_length_exceeded"), "overflow"),
    (Status(413), "overflow"),
    (Reply(["Half"], end="error"), "transient"),
    (Reply(["Half"], end="close"), "transient"),
    (Reply(["Half"], end="cut"), "transient"),
    (Raw(["{not json"]), "fatal"),
    (Raw([{"type": "content_block_delta", "choices": 1}, {"type": "response.completed"}]), "fatal"),
]


async def failure(asking):
    with pytest.raises(ModelError) as caught:
        await asking
    return caught.value


async def test_failures_are_classified_and_the_sdk_does_not_retry(provider, model, ask):
    for entry, fault in FAULTS:
        provider.script(entry)
        assert (await failure(ask(model))).fault == fault, entry
    assert len(provider.requests) == len(FAULTS)


async def test_retry_after_is_read_in_each_of_its_forms(provider, model, ask):
    date = email.utils.formatdate(time.time() + 3000, usegmt=True)
    for headers, seconds in [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": date}, pytest.approx(3000, abs=120)),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ]:
        provider.script(Status(429, headers=headers))
        assert (await failure(ask(model))).retry_after == seconds


async def test_a_server_that_is_down_is_worth_a_retry(provider, api, ask):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        error = await failure(
            ask(provider.model(api, base_url=f"http://127.0.0.1:{unserved.getsockname()[1]}"))
        )
    assert error.fault == "transient" and "no reply from 127.0.0.1" in str(error)


@pytest.mark.parametrize(
    ("api", "variable"), [("anthropic", "ANTHROPIC_API_KEY"), ("openai", "OPENAI_API_KEY")]
)
async def test_a_missing_key_is_named_before_any_connection(provider, api, variable, ask):
    error = await failure(ask(provider.model(api, api_key="")))
    assert (error.fault, provider.requests) == ("fatal", [])
    assert variable in str(error)


async def test_a_chat_server_of_ones_own_needs_no_key(provider, ask):
    provider.script("Hello.")
    await ask(provider.model("openai-chat", api_key="", extra_body={"temperature": 0}))
    [request] = provider.requests
    assert "authorization" not in request.headers and request.body["temperature"] == 0


@pytest.mark.parametrize("key", ["wrong-secret-key", "wrong-secret\nkey"])
async def test_a_bad_key_is_never_quoted(provider, api, ask, key):
    error = await failure(ask(provider.model(api, api_key=key)))
    assert error.fault == "fatal" and "key" in str(error) and "secret" not in str(error)


async def test_a_name_takes_its_key_and_address_from_the_environment(provider, api, ask, monkeypatch):
    for name, value in provider.environment.items():
        monkeypatch.setenv(name, f"{value}\r\n")
    provider.script("Hello.")
    assert (await ask(resolve_model(f"{api}:org/model:7b"))).model == "org/model:7b"


async def test_cancelling_closes_the_connection(provider, model, ask):
    provider.script(Reply(["Once"], end="hang"))
    started = asyncio.Event()
    ask.write = lambda text, thinking: started.set()
    asking = asyncio.create_task(ask(model))
    await started.wait()
    asking.cancel()
    assert await asyncio.to_thread(provider.hung_up.wait, 30)


@pytest.mark.parametrize("name", ["", "gpt-5.5", "anthropic:", "http://host:80"])
def test_a_bad_name_is_told_the_forms(name):
    with pytest.raises(ValueError, match="anthropic:ID, openai:ID, openai-chat:ID"):
        resolve_model(name)


@pytest.mark.parametrize(
    "option", [{"thinking": 5}, {"cache_ttl": "2h"}, {"max_tokens": 0}, {"max_token": 9}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        AnthropicModel("test", **option)


def test_naming_a_model_imports_no_sdk():
    code = (
        "import sys; from noeta_server.models import resolve_model as r; r('anthropic:a'); r('openai:a');"
        "assert not {'anthropic', 'openai'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


KEEP_ALIVES = {
    "anthropic": {"type": "ping"},
    "openai": {"type": "keepalive"},
    "openai-chat": {"choices": [{"delta": {"content": ""}}]},
}


async def test_a_stream_of_nothing_but_keep_alives_fails_after_five_minutes(provider, api, model, ask):
    provider.script(Reply(["Once"], end="hang", keep_alive=KEEP_ALIVES[api]))
    started = asyncio.Event()
    ask.write = lambda text, thinking: started.set()
    asking = asyncio.create_task(ask(model))
    await started.wait()
    with pytest.raises(ModelError, match="no content for 300 s") as raised:
        await hurried(asking, lambda: asyncio.to_thread(provider.kept_alive.acquire, timeout=1), step_s=100)
    assert raised.value.fault == "transient"


async def test_a_slow_stream_goes_on_while_it_brings_content(provider, model, ask):
    provider.script("A reply that comes in many pieces.")
    ask.write = lambda text, thinking: skip_ahead(200)
    assert text_of((await ask(model)).message.content) == "A reply that comes in many pieces."
