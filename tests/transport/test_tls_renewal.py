"""Servers and clients take up renewed TLS files while they run."""

import asyncio
import shutil
import ssl
from types import SimpleNamespace

import httpx2
import pytest

from noeta_client import Client, SyncClient, Tls, Unavailable
from noeta_client import v1 as pb
from noeta_client.connection import Target, aio_channel
from noeta_client.v1.runner_service_pb2_grpc import RunnerServiceStub
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.transport.listening import ServerTls
from noeta_server.web import serve_http


def install(files, at):
    for name, path in vars(files).items():
        shutil.copy(path, getattr(at, name))


@pytest.fixture
def live(ours, tmp_path_factory):
    """The files that the servers read."""
    folder = tmp_path_factory.mktemp("live")
    install(ours, at := SimpleNamespace(**{name: folder / path.name for name, path in vars(ours).items()}))
    return at


@pytest.fixture
def store_settings(live):
    return {"tls": ServerTls(live.cert, live.key, live.ca)}


async def over_grpc(address, files):
    async with Client(address, tls=Tls(**vars(files)), connect_timeout=0) as client:
        try:
            await client.agents()
        except Unavailable:
            return False
    return True


async def over_https(url, files):
    context = ssl.create_default_context(cafile=files.ca)
    context.load_cert_chain(files.cert, files.key)
    async with httpx2.AsyncClient(verify=context, trust_env=False, timeout=60) as http:
        try:
            return (await http.get(url)).is_success
        except httpx2.TransportError:
            return False


async def test_both_ports_take_up_a_whole_renewal_and_no_half_of_one(
    server, store_settings, live, ours, theirs, caplog
):
    async with serve_http("127.0.0.1:0", Target(server.address), **store_settings) as web:

        async def admitted(files):
            return {await over_grpc(server.address, files), await over_https(web.url, files)}

        assert await admitted(ours) == {True}
        shutil.copy(theirs.cert, live.cert)
        assert await admitted(ours) == {True}
        live.key.write_bytes(theirs.key.read_bytes()[:100])
        live.ca.unlink()
        assert await admitted(ours) == {True}
        assert "cannot be used" in caplog.text

        install(theirs, live)
        assert await admitted(theirs) == {True}
        assert await admitted(SimpleNamespace(ca=theirs.ca, cert=ours.cert, key=ours.key)) == {False}


async def test_a_runner_serves_its_renewed_certificate(server, host, store_settings, live, theirs):
    agent = Agent("desk", model=ScriptedModel(["Hi."]))
    runner = await host(agent, store_tls=Tls(**vars(live)), **store_settings)
    install(theirs, live)
    target = Target(runner.address, server.token, Tls(**vars(theirs)))
    async with aio_channel(target) as channel:
        described = await RunnerServiceStub(channel).Describe(pb.DescribeRequest(), metadata=target.metadata)
    assert [agent.name for agent in described.agents] == ["desk"]
    async with Client(server.address, tls=target.tls) as client:
        assert (await client.run("desk", "Hello")).answer == "Hi."


async def test_open_clients_take_up_their_renewed_files(server, ours, theirs):
    options = {"tls": Tls(**vars(theirs)), "connect_timeout": 60}
    with SyncClient(server.address, **options) as blocking:
        async with Client(server.address, **options) as client:
            calls = asyncio.gather(client.agents(), asyncio.to_thread(blocking.agents))
            # The first call opens the channel, with files that the store does not accept.
            await asyncio.sleep(0)
            install(ours, theirs)
            assert [list(agents) for agents in await calls] == [[], []]
