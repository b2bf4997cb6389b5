"""The SDK loads on first use, and may be missing."""

import sys

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from noeta_server.web import a2a
from noeta_server.web.loading import import_on_thread


async def reflect(address, **question):
    async with grpc.aio.insecure_channel(address) as channel:
        asking = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        return [each async for each in asking([reflection_pb2.ServerReflectionRequest(**question)])][0]  # noqa: RUF015


async def services(address):
    return [each.name for each in (await reflect(address, list_services="")).list_services_response.service]


async def test_reflection_shows_the_service_before_its_first_call(web, server):
    assert a2a.SERVICE in await services(server.address)
    assert (await reflect(server.address, file_containing_symbol=a2a.SERVICE)).HasField(
        "file_descriptor_response"
    )


async def test_without_the_extra_both_transports_say_what_to_install(http, server, monkeypatch):
    monkeypatch.setattr(a2a, "_loaded", {})
    monkeypatch.setitem(sys.modules, "a2a", None)
    for response in (await http.post("/a2a/desk"), await http.get("/a2a/desk/.well-known/agent-card.json")):
        assert response.status_code == 501 and "noeta-grpc[a2a]" in response.text
    async with grpc.aio.insecure_channel(server.address) as channel:
        with pytest.raises(grpc.aio.AioRpcError, match=r"noeta-grpc\[a2a\]") as refused:
            await channel.unary_unary(f"/{a2a.SERVICE}/ListTasks")(b"")
    assert refused.value.code() == grpc.StatusCode.UNIMPLEMENTED
    listed = await services(server.address)
    assert a2a.SERVICE not in listed and "noeta.v1.StoreService" in listed


async def test_an_import_that_raises_stop_iteration_fails_and_does_not_hang(tmp_path, monkeypatch):
    (tmp_path / "exhausted.py").write_text("next(iter(()))")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="exhausted"):
        await import_on_thread("exhausted")
