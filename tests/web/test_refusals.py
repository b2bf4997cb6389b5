"""Tokens, bad input, and the headers that keep other origins out."""

import asyncio
import re

import httpx2

from noeta_client.connection import Target
from noeta_server.web import serve_http
from noeta_server.web.pacing import BODY_BYTES
from noeta_server.web.routes import ROUTES


def refusal(response):
    return response.status_code, response.json()["error"]["reason"]


async def test_every_route_needs_the_callers_own_bearer_header(server, client, caplog):
    caplog.set_level("INFO", "uvicorn.access")
    reader = {"Authorization": f"Bearer {(await client.create_token('viewer', 'read')).secret}"}
    async with (
        serve_http("127.0.0.1:0", Target(server.address, server.token)) as web,
        httpx2.AsyncClient(base_url=web.url, trust_env=False, timeout=60) as http,
    ):
        for route in ROUTES:
            path, body = re.sub(r"{\w+}", "x", route.path), {"kind": "cancel"}
            for headers in ({"Cookie": f"token={server.token}"}, {"Authorization": "Bearer wrong"}):
                response = await http.request(route.method, path, json=body, headers=headers)
                assert refusal(response) == (401, "BAD_TOKEN"), path
        assert refusal(await http.get(f"/v1/tasks?token={server.token}")) == (401, "BAD_TOKEN")
        assert (await http.get("/v1/tasks", headers=reader)).status_code == 200
        assert refusal(await http.post("/v1/tasks", json={"agent": "a"}, headers=reader)) == (
            403,
            "FORBIDDEN",
        )
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]


async def test_bad_input_gets_a_reason_and_names_its_cause(http):
    for request, body, status, reason, word in [
        ("POST /v1/tasks", "{", 400, "INVALID_REQUEST", "Cannot read"),
        ("POST /v1/tasks", '{"agent":"a","input":7}', 400, "INVALID_REQUEST", "input"),
        ("POST /v1/tasks", "[" * 100_000, 400, "INVALID_REQUEST", "nested"),
        ("POST /v1/tasks", '{"agent":"nobody"}', 404, "AGENT_NOT_FOUND", "nobody"),
        ("POST /v1/tasks", f'{{"agent":"a","input":"{"x" * 4_000_000}"}}', 413, "TOO_LARGE", "limit"),
        ("POST /v1/tasks/x/inbox", '{"kind":"shout"}', 400, "INVALID_REQUEST", "shout"),
        ("POST /v1/tasks/gone/fork", "", 404, "TASK_NOT_FOUND", "gone"),
        ("GET /v1/tasks?status=asleep", "", 400, "INVALID_REQUEST", "asleep"),
        ("GET /v1/tasks?staus=done", "", 400, "INVALID_REQUEST", "staus"),
        ("GET /v1/tasks/x/events?after=-1", "", 400, "INVALID_REQUEST", "after"),
        ("GET /v1/tasks/gone/watch", "", 404, "TASK_NOT_FOUND", "gone"),
        (f"GET /v1/blobs/{'0' * 64}", "", 404, "BLOB_NOT_FOUND", "blob"),
        ("GET /v1/nothing", "", 404, "INVALID_REQUEST", "openapi.json"),
        ("DELETE /v1/tasks", "", 405, "INVALID_REQUEST", "Method"),
    ]:
        response = await http.request(*request.split(), content=body)
        assert refusal(response) == (status, reason), request
        assert word in response.json()["error"]["message"]


async def test_an_oversized_body_is_refused_before_it_ends(web, server):
    size = BODY_BYTES + 1
    for rest in (
        f"Content-Length: {size}\r\n\r\n",
        f"Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{' ' * size}",
    ):
        reader, writer = await asyncio.open_connection(*web.address.split(":"))
        writer.write(
            f"POST /v1/tasks HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n{rest}".encode()
        )
        assert b" 413 " in await reader.readline()
        writer.close()


async def test_the_console_is_served_to_its_own_origin_only(http):
    page = await http.get("/")
    policy = page.headers["content-security-policy"]
    assert "default-src 'self'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    script = await http.get(re.search(r'<script [^>]*src="(.+?)"', page.text)[1])
    assert script.headers["content-type"].startswith("text/javascript")
    for path in ("/assets/%2e%2e/%2e%2e/app.py", "/assets/%00", "/assets/"):
        assert (await http.get(path)).status_code == 404
    asking = {"Origin": "http://other.test", "Access-Control-Request-Method": "POST"}
    for response in (
        await http.options("/v1/tasks", headers=asking),
        await http.get("/v1/tasks", headers=asking),
    ):
        assert not [name for name in response.headers if name.startswith(("access-control", "set-cookie"))]
