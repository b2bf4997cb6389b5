"""A private environment for every test, and a real store, client and runners on loopback."""

import asyncio
import gc
import os
import signal
import sys
from contextlib import AsyncExitStack
from subprocess import PIPE, STDOUT

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

from noeta_server.cli import GC_THRESHOLDS
from tests.support.servers.empty_databases import ensure_sqlite

gc.set_threshold(*GC_THRESHOLDS)
# A shell starts a background job with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = [
    f"tests.support.servers.{name}" for name in ("certificates", "postgres", "processes", "wire")
]

hypothesis.settings.register_profile(
    "untimed", deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("untimed")
# Hypothesis mixes in constants from whichever modules a worker has imported, which would undo the seeds.
providers._get_local_constants = lambda: providers._local_constants


def pytest_collection_finish():
    """As servers do. A full collection of all that is imported would stall every server in this process."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    """Spare a worker its last collection: xdist's execnet sends SIGINT to one that takes 5 s to exit."""
    gc.freeze()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty NOETA_HOME, outside `tmp_path`, with none of the developer's settings or keys."""
    for name in list(os.environ):
        if name.startswith(("NOETA_", "ANTHROPIC_", "OPENAI_", "AZURE_", "OTEL_")):
            monkeypatch.delenv(name)
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("NOETA_HOME", str(path))
    return path


@pytest.fixture
def store_settings():
    """Override or parametrize this to give `server` other StoreSettings."""
    return {}


@pytest.fixture
async def server(home, store_settings):
    """A store in this process, with `address` and `token`."""
    from noeta_server.rpc.server import StoreSettings, serve_store

    settings = StoreSettings(home=home, listen="127.0.0.1:0", **store_settings)
    if not settings.db_url:
        ensure_sqlite(home)
    async with serve_store(settings) as running:
        yield running


@pytest.fixture
async def client(server):
    from noeta_client import Client

    async with Client(server.address, token=server.token) as connected:
        yield connected


@pytest.fixture
async def web(server):
    """The HTTP API and the console in front of `server`, with `address` and `url`."""
    from noeta_client.connection import Target
    from noeta_server.web import serve_http

    async with serve_http("127.0.0.1:0", Target(server.address), grpc=server.grpc) as running:
        yield running


@pytest.fixture
async def host(server, home, tmp_path):
    """`await host(*agents, **settings)` starts a runner in this process, with `tmp_path` as its workspace."""
    from noeta_server import Runner, RunnerSettings

    defaults = {"address": server.address, "token": server.token, "home": home, "workspace": tmp_path}
    async with AsyncExitStack() as runners:

        async def start(*agents, **settings):
            return await runners.enter_async_context(Runner(agents, RunnerSettings(**defaults | settings)))

        yield start


@pytest.fixture
def noeta(server):
    """`await noeta(*arguments)` runs a command against `server`, and returns its exit code and output."""

    async def run(*arguments, input=""):
        command = sys.executable, "-m", "noeta_server", *arguments
        settings = os.environ | {"NOETA_STORE": server.address, "NOETA_TOKEN": server.token}
        process = await asyncio.create_subprocess_exec(
            *command, env=settings, stdin=PIPE, stdout=PIPE, stderr=STDOUT
        )
        output, _ = await process.communicate(input.encode())
        return process.returncode, output.decode()

    return run


@pytest.fixture
def deploy(host):
    """`await deploy(*agents)` kills the runner that it started last, if any, and starts another."""
    from tests.support.agents import crash

    runners = []

    async def replace(*agents):
        if runners:
            await crash(runners.pop())
        runners.append(await host(*agents))
        return runners[0]

    return replace
