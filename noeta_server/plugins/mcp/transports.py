"""The two ways to reach an MCP server."""

import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from noeta_client.contract.limits import BLOB_BYTES

Transport = AbstractAsyncContextManager[Any]

_TETHER = str(Path(__file__).with_name("tether.py"))


def stdio(command: list[str], env: dict[str, str]) -> Transport:
    if not shutil.which(command[0], path=env.get("PATH")):
        raise FileNotFoundError(f"there is no program {command[0]!r}")
    # On Windows the SDK's job object does the same.
    if os.name == "posix":
        command = [sys.executable, "-I", "-S", _TETHER, str(os.getpid()), *command]
    return stdio_client(StdioServerParameters(command=command[0], args=command[1:], env=env), sys.stderr)


@asynccontextmanager
async def http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    async def check(response: httpx2.Response) -> None:
        # The SDK's error leaves the status out.
        if response.request.method == "POST" and response.status_code in (401, 403):
            raise PermissionError(f"it answered HTTP {response.status_code}; check headers")

    # Reads are bounded by the tool's own timeout.
    timeout = httpx2.Timeout(30, read=None)
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [check]}) as client,
        streamable_http_client(url, http_client=client, max_sse_event_size=2 * BLOB_BYTES) as streams,
    ):
        yield streams
