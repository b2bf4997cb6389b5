"""Binding, auth, health, reflection and the form of errors."""

import asyncio
import stat

import grpc
import pytest
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from noeta_client import v1 as pb
from noeta_client.connection.home import address_path, token_path
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.startup import StartupError
from noeta_server.transport.serving import serve_grpc
from tests.support.servers.wire import RUNNER, Wire, collect, refused

SERVICES = [f"noeta.v1.{name}Service" for name in ("Store", "Claim", "Blob", "Admin")]
ANY_PORT = "127.0.0.1:0"


def call_with_bytes(wire, path, data, authorization):
    metadata = [("authorization", authorization)] if authorization else []
    return collect(wire.channel.unary_stream(path)(data, metadata=metadata))


@pytest.mark.parametrize("authorization", [None, "Bearer wrong", "Bearer ", "Basic {token}", "{token}"])
async def test_every_method_needs_the_token(server, wire, authorization):
    header = authorization and authorization.format(token=server.token)
    for service in SERVICES:
        for method in descriptor_pool.Default().FindServiceByName(service).methods:
            with refused("BAD_TOKEN", "noeta token"):
                await call_with_bytes(wire, f"/{service}/{method.name}", b"", header)


async def test_the_scheme_may_be_in_any_case(server, wire):
    assert await call_with_bytes(wire, "/noeta.v1.StoreService/ListAgents", b"", f"bearer {server.token}")


async def test_half_a_surrogate_pair_on_the_wire_is_refused_by_name(server, wire):
    request = pb.CreateRequest(agent="desk", text="abc").SerializeToString().replace(b"abc", b"\xed\xa0\x80")
    with refused("INVALID_REQUEST", "UTF-8"):
        await call_with_bytes(wire, "/noeta.v1.StoreService/Create", request, f"Bearer {server.token}")


async def test_health_and_reflection_need_no_token(wire):
    for service in ["", *SERVICES]:
        health = await health_pb2_grpc.HealthStub(wire.channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert health.status == health_pb2.HealthCheckResponse.SERVING
    questions = [
        reflection_pb2.ServerReflectionRequest(list_services=""),
        reflection_pb2.ServerReflectionRequest(file_containing_symbol=SERVICES[0]),
    ]
    stub = reflection_pb2_grpc.ServerReflectionStub(wire.channel)
    listed, described = await collect(stub.ServerReflectionInfo(iter(questions)))
    assert {service.name for service in listed.list_services_response.service} > set(SERVICES)
    assert described.file_descriptor_response.file_descriptor_proto


@pytest.mark.parametrize(
    ("listen", "words"),
    [
        ("7470", "HOST:PORT"),
        ("127.0.0.1", "HOST:PORT"),
        ("127.0.0.1:99999", "HOST:PORT"),
        ("0.0.0.0:0", "--mesh"),
        ("[::]:0", "--mesh"),
    ],
)
async def test_a_bad_address_is_one_line(listen, words):
    with pytest.raises(StartupError, match=words):
        async with serve_grpc(listen, [], str):
            pass


async def test_a_port_in_use_is_one_line(server, capfd):
    with pytest.raises(StartupError, match=r"already in use.*--listen"):
        async with serve_grpc(server.address, [], str):
            pass
    assert capfd.readouterr().err == ""


async def test_a_fault_is_logged_and_not_shown_to_the_caller(caplog):
    class Faulty:
        async def ListRunners(self, request, caller):
            raise KeyError("secret")

        def __getattr__(self, name):
            return self.ListRunners

    async with (
        serve_grpc(ANY_PORT, [("noeta.v1.AdminService", Faulty())], str) as server,
        grpc.aio.insecure_channel(server.address) as channel,
    ):
        with refused("INTERNAL", "ListRunners failed in the server; its log has the cause"):
            await Wire(channel, "any").admin.ListRunners(pb.ListRunnersRequest())
    assert "secret" in caplog.text


async def test_an_abandoned_upload_does_not_look_complete():
    first_chunk, stopped, completed = asyncio.Event(), asyncio.Event(), []

    class Uploads:
        GetBlob = None

        async def PutBlob(self, requests, caller):
            try:
                async for _ in requests:
                    first_chunk.set()
                completed.append(True)
            finally:
                stopped.set()

    async with (
        serve_grpc(ANY_PORT, [("noeta.v1.BlobService", Uploads())], str) as server,
        grpc.aio.insecure_channel(server.address) as channel,
    ):
        upload = Wire(channel, "any").blobs.PutBlob()
        await upload.write(pb.PutBlobRequest(chunk=b"half"))
        await first_chunk.wait()
        upload.cancel()
        await stopped.wait()
    assert not completed


async def test_the_first_start_makes_a_private_token_that_later_starts_keep(tmp_path):
    home = tmp_path / "new"
    async with serve_store(StoreSettings(home=home, listen=ANY_PORT)) as first:
        assert address_path(home).read_text().strip() == first.address
    assert not address_path(home).exists()
    assert stat.S_IMODE(token_path(home).stat().st_mode) == 0o600
    token_path(home).write_bytes(b"\xef\xbb\xbf" + first.token.encode() + b"\r\n")
    async with serve_store(StoreSettings(home=home, listen=ANY_PORT)) as second:
        assert second.token == first.token


async def test_the_environment_can_set_the_token(home, monkeypatch):
    monkeypatch.setenv("NOETA_TOKEN", "from-the-environment")
    async with serve_store(StoreSettings(home=home, listen=ANY_PORT)) as running:
        assert running.token == "from-the-environment"
    assert not token_path(home).exists()


@pytest.mark.parametrize("content", ["\n", "two words", "café"])
async def test_an_unusable_token_stops_the_start(home, content):
    token_path(home).write_text(content)
    with pytest.raises(StartupError, match="token"):
        async with serve_store(StoreSettings(home=home, listen=ANY_PORT)):
            pass


async def test_stopping_tells_open_streams_to_call_again(home):
    stopping = serve_store(StoreSettings(home=home, listen=ANY_PORT))
    running = await stopping.__aenter__()
    async with grpc.aio.insecure_channel(running.address) as channel:
        wire = Wire(channel, running.token)
        await wire.register()
        streams = [
            wire.store.Watch(pb.WatchRequest(task_id=await wire.create(), after_seq=1)),
            wire.claims.WatchInboxes(pb.WatchInboxesRequest(runner=RUNNER)),
        ]
        for stream in streams:
            await stream.read()
        await stopping.__aexit__(None, None, None)
        for stream in streams:
            with refused("UNAVAILABLE", "stopping"):
                await stream.read()
