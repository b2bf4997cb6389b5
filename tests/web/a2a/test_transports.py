"""Malformed requests, heartbeats, and waits that the caller or the server ends."""

import asyncio
import json
import logging
import socket

import pytest

from noeta_client.connection import Target
from noeta_server import Agent, workflow
from noeta_server.models import ScriptedModel
from noeta_server.transport.admission import Limits
from noeta_server.web import serve_http
from noeta_server.web.pacing import BODY_BYTES, POOL_BYTES
from tests.support.a2a_clients import Refused, raw_caller, saying
from tests.support.agents import Stalling
from tests.support.loop_time import hurried

VERSION = {"A2A-Version": "1.0"}


def request(method, params, **fields):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params} | fields)


@pytest.fixture
async def model(host):
    await host(Agent("desk", model := Stalling()))
    return model


async def test_malformed_requests_get_their_codes_and_stay_out_of_the_log(model, http, client, caplog):
    caplog.set_level(logging.DEBUG, "a2a")
    deep = json.loads("[" * 200 + "]" * 200)
    for body, code, echoed in [
        ("", -32700, None),
        ('{"private', -32700, None),
        (b'"\xff"', -32700, None),
        ("[" * 100_000, -32700, None),
        (request("SendMessage", saying("\ud800")), -32700, None),
        ("7", -32600, None),
        (f"[{request('ListTasks', {})}]", -32600, None),
        (request("ListTasks", {}, jsonrpc="1.0"), -32600, None),
        (request("ListTasks", {}, id=True), -32600, None),
        (request("ListTasks", {}, id="x" * 257), -32600, None),
        (request(7, {}), -32600, None),
        (request("message/send", saying("private")), -32601, 1),
        (request("SendMessage", ["private"]), -32602, 1),
        (request("SendMessage", {"message": "private"}), -32602, 1),
        (request("SendMessage", {"message": {"parts": [{"data": deep}]}}), -32602, 1),
        (request("SendStreamingMessage", {"message": {"parts": [{"text": "private"}]}}), -32602, 1),
        (request("SendMessage", saying("private") | {"tenant": "another"}), -32602, 1),
        (request("ListTasks", {"pageSize": 10**30}), -32602, 1),
    ]:
        response = await http.post("/a2a/desk", content=body, headers=VERSION)
        reply = response.json()
        assert (response.status_code, reply["error"]["code"], reply["id"]) == (200, code, echoed), body[:80]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "private" not in caplog.text and await client.tasks() == []


async def test_a_missing_field_is_named(model, raw):
    for method, params, field in [
        ("GetTask", {}, "id"),
        ("CancelTask", {}, "id"),
        ("SubscribeToTask", {}, "id"),
        ("SendMessage", {}, "message"),
        ("SendMessage", {"message": {"parts": [{"text": "Hi"}]}}, "message.messageId"),
        ("SendStreamingMessage", {"message": {"messageId": "m"}}, "message.parts"),
    ]:
        refused = await raw.refusal("desk", method, params)
        assert refused.reason == "INVALID_PARAMS" and f"needs {field}" in str(refused)


async def test_whole_numbers_in_data_are_written_as_integers(host, http):
    await host(Agent("desk", ScriptedModel(["[5, 0.5, 1e300]"])))
    for method in ("SendMessage", "SendStreamingMessage"):
        response = await http.post("/a2a/desk", content=request(method, saying("Hi")), headers=VERSION)
        assert '"data":[5,0.5,1e300]' in response.text


async def test_a_client_that_drops_the_agents_name_is_told_why(http):
    response = await http.get("/a2a/.well-known/agent-card.json")
    assert response.status_code == 404 and "final slash" in response.text


async def test_a_body_is_not_asked_for_until_its_token_and_size_pass(model, web, server):
    for token, size, status in [
        ("wrong", 9, 401),
        (server.token, BODY_BYTES + 1, 413),
        (server.token, 9, 100),
    ]:
        reader, writer = await asyncio.open_connection(*web.address.split(":"))
        headers = (
            f"Host: x\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}\r\nExpect: 100-continue"
        )
        writer.write(f"POST /a2a/desk HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert int((await reader.readline()).split()[1]) == status
        writer.close()


async def test_an_idle_stream_has_heartbeats(model, http, client):
    body = request("SendStreamingMessage", saying("Hi"))
    async with http.stream("POST", "/a2a/desk", content=body, headers=VERSION) as response:
        lines = response.aiter_lines()
        while "Once upon" not in await anext(lines):
            pass

        async def heartbeat():
            while await anext(lines) != ": heartbeat":
                pass

        await hurried(heartbeat(), client.tasks)


@pytest.mark.long
@pytest.mark.parametrize("store_settings", [{"limits": Limits(streams=4)}])
async def test_a_caller_that_leaves_frees_its_watch_and_cancels_nothing(model, raw, client):
    for _ in range(6):
        async with raw.stream("desk", "SendStreamingMessage", saying("Hi")) as updates:
            while "artifactUpdate" not in await anext(updates):
                pass
    assert len(model.calls) == 1 and not model.interrupted.is_set()


async def test_a_server_that_stops_tells_those_who_wait_to_try_again(model, server, transport, caplog):
    serving = serve_http("127.0.0.1:0", Target(server.address), grpc=server.grpc)
    web = await serving.__aenter__()
    async with raw_caller(transport, web.url, server.address, server.token) as raw:
        blocked = asyncio.create_task(raw.refusal("desk", "SendMessage", saying("Hi")))
        await model.entered.wait()
        async with raw.stream("desk", "SendStreamingMessage", saying("Hi")) as updates:
            while "artifactUpdate" not in await anext(updates):
                pass
            await serving.__aexit__(None, None, None)
            with pytest.raises(Refused) as refused:
                await anext(updates)
        assert refused.value.reason == (await blocked).reason == "UNAVAILABLE"
        assert (await blocked).status in (503, "UNAVAILABLE")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.long
async def test_stalled_readers_make_room_for_one_that_reads(host, http, web, server):
    @workflow
    async def echo(ctx, text):
        return "xxxxxxxx" + '"' * 2_900_000

    await host(echo)
    body = request("SendStreamingMessage", saying("Hi"))
    assert "TASK_STATE_COMPLETED" in (await http.post("/a2a/echo", content=body, headers=VERSION)).text
    # A resend gets the whole task as one event, in which JSON escapes each quote.
    stalled, size = [], 2 * 2_900_000
    headers = (
        f"Host: x\r\nAuthorization: Bearer {server.token}\r\nContent-Length: {len(body)}\r\nConnection: close"
    )
    for _ in range(POOL_BYTES // size + 1):
        reader, writer = await asyncio.open_connection(*web.address.split(":"))
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        writer.write(f"POST /a2a/echo?A2A-Version=1.0 HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
        await reader.readuntil(b"xxxxxxxx")
        stalled.append((reader, writer))
    assert len((await http.post("/a2a/echo", content=body, headers=VERSION)).text) > size
    rests = await asyncio.gather(*(reader.read() for reader, _ in stalled), return_exceptions=True)
    assert not all(isinstance(rest, bytes) and rest.endswith(b"0\r\n\r\n") for rest in rests)
    for _, writer in stalled:
        writer.close()
