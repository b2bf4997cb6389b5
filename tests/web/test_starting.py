"""The HTTP port of `noeta store` and `noeta serve`."""

import ssl
import sys

import httpx2
import pytest

from noeta_client.connection import DEFAULT_ADDRESS, Target
from noeta_server.cli.serve.http_options import http_address
from noeta_server.startup import StartupError
from noeta_server.web import serve_http
from tests.support.tools import output_of


def test_only_the_default_store_takes_the_default_port():
    assert http_address(None, DEFAULT_ADDRESS) == "127.0.0.1:7471"
    assert http_address(None, "127.0.0.1:9000") == "127.0.0.1:0"
    assert http_address("Off", DEFAULT_ADDRESS) is None


async def test_an_open_or_taken_address_is_refused(web, server):
    for listen, words in (("0.0.0.0:0", "unencrypted"), (web.address, "--http")):
        with pytest.raises(StartupError, match=words):
            async with serve_http(listen, Target(server.address)):
                pass


def test_a_store_starts_without_the_web_libraries():
    modules = output_of(sys.executable, "-c", "import sys, noeta_server.process.servers; print(*sys.modules)")
    assert {"noeta_server.web", "starlette", "uvicorn", "a2a"} & set(modules.split()) == {"noeta_server.web"}


def test_the_stores_tls_covers_http(cluster, ours):
    store = cluster.store("--tls-cert", ours.cert, "--tls-key", ours.key, "--tls-client-ca", ours.ca)
    url = store.expect(r"^console: (https://\S+/)$")[1] + "v1/tasks"
    context = ssl.create_default_context(cafile=ours.ca)
    options = {"headers": {"Authorization": f"Bearer {cluster.token}"}, "verify": context, "trust_env": False}
    # The first request waits for the web libraries to load.
    options["timeout"] = 60
    with pytest.raises(httpx2.TransportError):
        httpx2.get(url, **options)
    context.load_cert_chain(ours.cert, ours.key)
    assert httpx2.get(url, **options).json() == {"tasks": []}
    store.popen.terminate()
    assert store.wait() == 0
