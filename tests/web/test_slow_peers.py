"""Clients that do not finish sending, or do not read."""

import asyncio
import json
import re
import socket
from contextlib import ExitStack

import httpx2
import psutil
import pytest

from noeta_client.connection import Target
from noeta_client.contract.limits import MIB
from noeta_server.transport import sockets
from noeta_server.web import serve_http
from noeta_server.web.pacing import BODY_BYTES, POOL_BYTES
from tests.support.loop_time import hurried
from tests.support.servers.wire import large_log, open_wire

pytestmark = pytest.mark.long


@pytest.fixture
async def connect():
    """Opens a connection that takes in very little until it is read, and sends `request` on it."""
    with ExitStack() as stack:

        async def opened(address, request=b""):
            host, port = address.split(":")
            raw = socket.socket()
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
            raw.connect((host, int(port)))
            reader, writer = await asyncio.open_connection(sock=raw)
            # This also keeps the writer, which would close the connection if it were collected.
            stack.callback(lambda: writer.is_closing() or writer.transport.abort())
            writer.write(request)
            return reader, writer

        yield opened


def head(request, token, *headers):
    return "\r\n".join(
        [f"{request} HTTP/1.1", "Host: x", f"Authorization: Bearer {token}", *headers, "", ""]
    ).encode()


def post(token, size, *headers):
    return head("POST /v1/tasks", token, f"Content-Length: {size}", *headers)


async def status(reader):
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


async def until_closed(reader):
    try:
        return await reader.read()
    except ConnectionError:
        return b""


async def test_a_wrong_token_is_refused_before_its_body_is_asked_for(connect, web, server):
    for token, expected in (("wrong", 401), ("noeta_unknown", 401), (server.token, 100)):
        reader, _ = await connect(web.address, post(token, 5 * MIB, "Expect: 100-continue"))
        assert await status(reader) == expected


@pytest.mark.parametrize(
    ("start", "answer"),
    [
        (lambda token: b"GET / HTTP/1.1\r\nSlow: ", rb"\Z"),
        (lambda token: post("wrong", MIB), rb"HTTP/1.1 401"),
        (lambda token: post(token, MIB), rb"HTTP/1.1 408"),
    ],
    ids=["headers", "a refused body", "a body"],
)
async def test_a_slow_drip_is_cut_off(connect, web, server, http, start, answer):
    await http.get("/v1/tasks")
    reader, writer = await connect(web.address, start(server.token))
    first_line = asyncio.ensure_future(reader.readline())

    async def drip():
        writer.write(b"x")
        await http.get("/v1/tasks")

    assert re.match(answer, await hurried(first_line, drip))
    await hurried(until_closed(reader), drip)


async def test_unfinished_bodies_are_bounded_and_give_way(connect, web, server, http, wire):
    await http.get("/v1/tasks")
    unfinished = post(server.token, BODY_BYTES) + b" " * 200_000
    stalled = [await connect(web.address, unfinished) for _ in range(4 * POOL_BYTES // BODY_BYTES)]
    statuses = [asyncio.ensure_future(status(reader)) for reader, _ in stalled]

    async def small_request():
        assert (await http.post("/v1/tasks", json={"agent": "desk"})).status_code == 200

    async def most_are_answered():
        waiting = set(statuses)
        while len(waiting) > POOL_BYTES // BODY_BYTES:
            _, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)

    await hurried(most_are_answered(), small_request)
    assert {each.result() for each in statuses if each.done()} == {408, 429}
    large = await http.post("/v1/tasks", json={"agent": "desk", "input": "x" * 2 * MIB})
    assert large.status_code == 200


async def test_stalled_watchers_make_room_for_one_that_reads(connect, web, server, http, wire):
    task = await large_log(wire, events=3, size=3_000_000)
    request = head(f"GET /v1/tasks/{task}/watch", server.token, "Connection: close")
    stalled = [(await connect(web.address, request))[0] for _ in range(POOL_BYTES // 3_000_000 + 2)]
    for reader in stalled:
        await reader.readuntil(b"xxxxxxxx")
    watched = await http.get(f"/v1/tasks/{task}/watch")
    assert watched.text.count("x" * 3_000_000) == 3 and "TaskEnded" in watched.text
    assert not all(b"TaskEnded" in rest for rest in await asyncio.gather(*map(until_closed, stalled)))


@pytest.mark.parametrize("kind", ["watch", "blob"])
async def test_a_reader_that_pauses_misses_nothing(http, client, wire, kind, caplog):
    task = await large_log(wire, events=60, size=200_000)
    data = b"".join(bytes([number]) * MIB for number in range(12))
    path = f"/v1/tasks/{task}/watch" if kind == "watch" else f"/v1/blobs/{await client.put_blob(data)}"
    async with http.stream("GET", path) as response:
        await hurried(asyncio.sleep(20), client.tasks)
        received = await response.aread()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    if kind == "blob":
        assert received == data
    else:
        seqs = [int(seq) for seq in re.findall(rb"^id: (\d+)", received, re.MULTILINE)]
        assert seqs == list(range(1, (await client.get(task)).last_seq + 1))


async def test_a_reader_that_never_reads_is_cut_off(connect, web, server, client):
    blob = await client.put_blob(b"x" * 12 * MIB)
    reader, _ = await connect(web.address, head(f"GET /v1/blobs/{blob}", server.token, "Connection: close"))
    assert await status(reader) == 200
    await hurried(asyncio.sleep(120), client.tasks)
    assert len(await until_closed(reader)) < 12 * MIB


async def test_connections_are_bounded_and_idle_ones_give_way(
    connect, web, server, client, wire, monkeypatch
):
    monkeypatch.setattr(sockets, "_MOST_CONNECTIONS", 2)
    watch = head(f"GET /v1/tasks/{await wire.create()}/watch", server.token)
    assert await status((await connect(web.address, watch))[0]) == 200
    idle, _ = await connect(web.address)
    await hurried(asyncio.sleep(2), client.tasks, step_s=0.2)
    assert await status((await connect(web.address, watch))[0]) == 200
    assert await until_closed(idle) == b""
    refused, _ = await connect(web.address, watch)
    assert await status(refused) == 429
    assert "limit of 2 connections" in json.loads(await refused.read())["error"]["message"]


async def test_one_token_cannot_take_the_last_connections(connect, server, client, wire, monkeypatch):
    monkeypatch.setattr(sockets, "_MOST_CONNECTIONS", 20)
    path, other = f"GET /v1/tasks/{await wire.create()}/watch", await client.create_token("other", "read")
    async with serve_http("127.0.0.1:0", Target(server.address)) as web:
        statuses = [
            await status((await connect(web.address, head(path, server.token)))[0]) for _ in range(20)
        ]
        assert statuses == [200] * 18 + [429] * 2
        assert await status((await connect(web.address, head(path, other.secret)))[0]) == 200


@pytest.mark.parametrize("kind", ["wrong token", "body", "watch", "events", "blob"])
async def test_a_crowd_that_stalls_holds_bounded_memory(cluster, connect, kind):
    store = cluster.store()
    address = store.expect(r"http://([^/]+)/")[1]
    async with open_wire(cluster.address, cluster.token) as wire:
        task = await large_log(wire, events=200, size=100_000)
    blob = cluster.client().put_blob(b"x" * 20 * MIB)
    httpx2.get(f"http://{address}/", trust_env=False, timeout=60)
    request = {
        "wrong token": post("wrong", 5 * MIB + 1) + b" " * 5 * MIB,
        "body": post(cluster.token, 5 * MIB + 1) + b" " * 5 * MIB,
        "watch": head(f"GET /v1/tasks/{task}/watch", cluster.token),
        "events": head(f"GET /v1/tasks/{task}/events", cluster.token) * 3,
        "blob": head(f"GET /v1/blobs/{blob}", cluster.token),
    }[kind]
    process = psutil.Process(store.popen.pid)
    before = process.memory_info().rss
    crowd = [await connect(address, request) for _ in range(200)]
    answers, peak = asyncio.gather(*(status(reader) for reader, _ in crowd)), 0
    # Memory is sampled, since a watch goes on filling its buffers after its status has come.
    for _ in range(30):
        await asyncio.sleep(0.2)
        peak = max(peak, process.memory_info().rss)
    await answers
    assert peak - before < 600 * MIB
    store.kill()
    store.wait()
    assert "ERROR" not in store.output
