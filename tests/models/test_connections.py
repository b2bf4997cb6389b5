"""Connections, proxies, certificates, keys and headers."""

import asyncio
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from noeta_server.models import ModelError, OpenAIChatModel
from tests.support.providers import KEY, Status

BODY = b'data: {"choices":[{"delta":{"content":"Hi."},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'


@asynccontextmanager
async def chat_server(*, together=1, tls=None, ends=True):
    """Keeps connections open, and answers when `together` requests wait. Gives its port and what it saw."""
    seen, barrier, writers = [], asyncio.Barrier(together), []

    async def serve(reader, writer):
        writers.append(writer)
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                await reader.readexactly(int(head.partition("content-length: ")[2].split()[0]))
                seen.append((writer.get_extra_info("peername")[1], head.split()[1]))
                await barrier.wait()
                writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
                writer.write(b"%x\r\n%s\r\n%s" % (len(BODY), BODY, b"0\r\n\r\n" if ends else b""))
        except (asyncio.IncompleteReadError, OSError):
            return

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls, backlog=2048)
    try:
        yield server.sockets[0].getsockname()[1], seen
    finally:
        for each in (server, *writers):
            each.close()


def local(port, scheme="http"):
    return OpenAIChatModel("m", base_url=f"{scheme}://127.0.0.1:{port}/v1")


@pytest.mark.long
@pytest.mark.parametrize("own_client", [False, True])
async def test_more_than_a_thousand_calls_are_open_at_once(ask, own_client, monkeypatch):
    from openai import AsyncOpenAI

    from noeta_server.process.capacity import make_room_for

    # A slow machine may need longer than usual to open so many.
    monkeypatch.setattr("noeta_server.models.routes.base._CONNECT_TIMEOUT_S", 100)
    make_room_for(1100)
    async with chat_server(together=1100) as (port, seen):
        client = AsyncOpenAI(api_key=KEY, base_url=f"http://127.0.0.1:{port}/v1")
        model = OpenAIChatModel("m", client=client) if own_client else local(port)
        await asyncio.gather(*(ask(model) for _ in range(1100)))
    assert len(set(seen)) == 1100


async def test_a_connection_is_used_again(ask, monkeypatch):
    # The clock stands still, so that a slow machine cannot let the idle connection expire.
    monkeypatch.setattr("aiohttp.connector.monotonic", lambda: 0.0)
    async with chat_server() as (port, seen):
        for _ in range(3):
            await ask(local(port))
    assert (len(seen), len(set(seen))) == (3, 1)


async def test_a_reply_is_whole_though_the_server_stays_open_after_done(ask):
    async with chat_server(ends=False) as (port, _):
        assert (await ask(local(port))).message.content[0].text == "Hi."


@pytest.mark.parametrize("exempt", [False, True])
async def test_the_environments_proxy_is_used(ask, monkeypatch, exempt):
    async with chat_server() as (proxy, proxied), chat_server() as (port, direct):
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy}")
        monkeypatch.setenv("no_proxy", "127.0.0.1" if exempt else "")
        await ask(local(port))
    assert (len(proxied), len(direct)) == ((0, 1) if exempt else (1, 0))


async def test_only_a_trusted_certificate_is_accepted(ask, monkeypatch, ours, theirs):
    monkeypatch.setenv("SSL_CERT_FILE", str(ours.ca))
    trusted, unknown = contexts = [ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2)]
    for context, files in zip(contexts, (ours, theirs), strict=True):
        context.load_cert_chain(files.cert, files.key)
    async with chat_server(tls=trusted) as (good, _), chat_server(tls=unknown) as (bad, _):
        await ask(local(good, "https"))
        with pytest.raises(ModelError, match="certificate verify failed"):
            await ask(local(bad, "https"))


@pytest.mark.long
def test_each_event_loop_closes_its_connections(provider):
    provider.script("One.", "Two.")
    code = f"""
import asyncio, gc, unittest.mock
from noeta_client.content import text_message
from noeta_server.models import ModelRequest, OpenAIChatModel
model = OpenAIChatModel("m", base_url="{provider.url}/v1")
for _ in range(2):
    asyncio.run(model.complete(ModelRequest(messages=[text_message("Hi")]), unittest.mock.Mock()))
gc.collect()
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr, len(provider.requests)) == (0, "", 2)


async def test_a_keys_function_is_called_for_every_try(provider, api, ask):
    keys = [KEY, "", "secret-wrong-key"]

    async def key():
        if not keys:
            raise OSError("the vault refused the password secret")
        return keys.pop()

    model = provider.model(api, api_key=key)
    provider.script("Hello.")
    for fault in "fatal", "transient", None, "transient":
        if fault is None:
            await ask(model)
            continue
        with pytest.raises(ModelError) as raised:
            await ask(model)
        assert raised.value.fault == fault and "secret" not in str(raised.value)


async def test_extra_headers_are_sent_and_never_quoted(provider, api, ask):
    provider.script(Status(403, "No team is called private-name"))
    with pytest.raises(ModelError, match=r"No team is called \[key\]"):
        await ask(provider.model(api, extra_headers={"X-Team": "private-name"}))
    assert provider.requests[0].headers["x-team"] == "private-name"


@pytest.mark.parametrize("headers", [{"a": "secret\r\nb: c"}, {"a": "secret\nmore"}, {"a\nb": "c"}, {"a": 1}])
def test_a_header_that_is_not_one_line_of_text_is_refused(headers):
    with pytest.raises(ValueError, match="extra_headers") as raised:
        OpenAIChatModel("m", extra_headers=headers)
    assert "secret" not in str(raised.value)


async def test_the_key_of_a_users_client_is_never_quoted(provider, ask):
    from openai import AsyncOpenAI

    async def key():
        return "secret-wrong-key"

    for api_key in key, "secret-wrong-key", "secret-wrong\nkey":
        client = AsyncOpenAI(api_key=api_key, base_url=f"{provider.url}/v1")
        with pytest.raises(ModelError) as raised:
            await ask(OpenAIChatModel("m", client=client))
        assert raised.value.fault == "fatal" and "secret" not in str(raised.value)
