"""TLS and mutual TLS between clients, the store and runners."""

from dataclasses import replace

import pytest

from noeta_client import Client, InvalidRequest, SyncClient, Tls, Unavailable
from noeta_client import v1 as pb
from noeta_client.connection import Target, aio_channel, find_target
from noeta_client.v1.runner_service_pb2_grpc import RunnerServiceStub
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.startup import StartupError
from noeta_server.transport.listening import ServerTls
from noeta_server.transport.serving import serve_grpc


@pytest.fixture
def store_settings(ours):
    return {"tls": ServerTls(ours.cert, ours.key, ours.ca)}


async def test_a_task_runs_over_mutual_tls(server, host, ours, store_settings):
    tls = Tls(**vars(ours))
    runner = await host(Agent("desk", model=ScriptedModel(["Hi."])), store_tls=tls, **store_settings)
    async with Client(server.address, tls=replace(tls, server_name="store.test")) as client:
        assert (await client.run("desk", "Hello")).answer == "Hi."
    target = Target(runner.address, server.token, tls)
    async with aio_channel(target) as channel:
        described = await RunnerServiceStub(channel).Describe(pb.DescribeRequest(), metadata=target.metadata)
    assert [agent.name for agent in described.agents] == ["desk"]


async def test_the_wrong_tls_is_refused_with_advice(server, ours, theirs):
    good = Tls(**vars(ours))
    for tls in [
        None,
        Tls(ca=ours.ca),
        replace(good, ca=theirs.ca),
        replace(good, cert=theirs.cert, key=theirs.key),
        replace(good, server_name="other.test"),
    ]:
        async with Client(server.address, tls=tls, connect_timeout=0) as client:
            with pytest.raises(Unavailable, match="NOETA_TLS"):
                await client.agents()


async def test_files_may_have_a_bom_and_crlf(ours):
    for path in vars(ours).values():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    async with (
        serve_grpc("127.0.0.1:0", [], str, tls=ServerTls(ours.cert, ours.key)) as server,
        Client(server.address, tls=Tls(ca=ours.ca)) as client,
    ):
        with pytest.raises(InvalidRequest, match="lacks this call"):
            await client.agents()


async def test_a_bad_file_stops_the_start_and_is_named(ours, theirs, tmp_path):
    for tls, words in [
        (ServerTls(ours.cert, None), "both a certificate and its key"),
        (ServerTls(None, None, ours.ca), "both a certificate and its key"),
        (ServerTls(ours.cert, theirs.key), "not a certificate and its key"),
        (ServerTls(tmp_path / "absent.pem", ours.key), "absent.pem: No such file"),
        (ServerTls(ours.cert, ours.key, ours.key), "key.pem holds no certificate"),
    ]:
        with pytest.raises(StartupError, match=words):
            async with serve_grpc("127.0.0.1:0", [], str, tls=tls):
                pass


def test_the_switch_trusts_public_authorities_and_a_typo_is_not_plain_text(monkeypatch):
    monkeypatch.setenv("NOETA_TLS", "True")
    assert find_target().tls == Tls()
    monkeypatch.setenv("NOETA_TLS", "ture")
    with pytest.raises(InvalidRequest, match="NOETA_TLS"):
        find_target()


def test_serve_takes_flags_and_its_runner_the_environment(cluster, ours):
    flags = ["--tls-cert", ours.cert, "--tls-key", ours.key, "--tls-client-ca", ours.ca]
    env = {"NOETA_TLS_CA": ours.ca, "NOETA_TLS_CLIENT_CERT": ours.cert, "NOETA_TLS_CLIENT_KEY": ours.key}
    address = cluster.start("serve", "--listen=127.0.0.1:0", *flags, env=env).ready().address
    with SyncClient(address, token=cluster.token, tls=Tls(**vars(ours))) as client:
        assert [agent.name for agent in client.agents()] == ["assistant"]
