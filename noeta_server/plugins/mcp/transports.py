"""The two ways to reach an MCP server."""

import os
import ssl
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from noeta_client.contract.limits import BLOB_BYTES
from noeta_server.plugins.mcp.failures import HttpRefusal, Refused, SessionGone

Transport = AbstractAsyncContextManager[Any]

_TETHER = str(Path(__file__).with_name("tether.py"))
_HTTP_SECONDS = 30
_NOTIFICATION_SECONDS = 5


def stdio(command: list[str], env: dict[str, str]) -> Transport:
    # On Windows the SDK's job object does the same.
    if os.name == "posix":
        command = [sys.executable, "-I", "-S", _TETHER, str(os.getpid()), *command]
    return stdio_client(StdioServerParameters(command=command[0], args=command[1:], env=env), sys.stderr)


@asynccontextmanager
async def http(url: str, headers: Mapping[str, str], tls: ssl.SSLContext) -> AsyncIterator[Any]:
    client = httpx2.AsyncClient(
        headers=headers,
        verify=tls,
        # Reads are bounded by the tool's own timeout.
        timeout=httpx2.Timeout(_HTTP_SECONDS, read=None),
        # No connection is used twice. If the server closed an idle one just as a call was written to it,
        # that call could not be told from one that was lost while it ran.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        event_hooks={"request": [_limit_notifications], "response": [_raise_refusal]},
    )
    async with (
        client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=2 * BLOB_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _limit_notifications(request: httpx2.Request) -> None:
    """The SDK sends nothing else until a notification is accepted, so that wait must have an end."""
    if request.method == "POST" and request.extensions.get("mcp.message_kind") != "request":
        request.extensions["timeout"] = httpx2.Timeout(_NOTIFICATION_SECONDS).as_dict()


async def _raise_refusal(response: httpx2.Response) -> None:
    """The SDK's own error leaves out the status, which is what shows that no tool ran."""
    request, status = response.request, response.status_code
    if request.method != "POST":
        return
    text = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}"
    if status in (401, 403):
        raise HttpRefusal(Refused(f"{text}; check the headers that it is sent"), request)
    if status in (413, 429):
        wait = response.headers.get("retry-after", "")
        raise HttpRefusal(Refused(f"{text}; try again in {wait} s" if wait.isdigit() else text), request)
    # The specification asks for 404 when a session is unknown, but many servers answer 400.
    if status == 400 and "mcp-session-id" in request.headers:
        raise HttpRefusal(SessionGone(text), request)
