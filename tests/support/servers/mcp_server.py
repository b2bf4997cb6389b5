"""An MCP server: on standard input and output, or over HTTP on the listening socket whose number is given."""

import asyncio
import os
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.types import CallToolResult, ToolAnnotations

server = MCPServer("test", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def successor(n: int) -> int:
    return n + 1


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variables() -> str:
    return " ".join(os.environ)


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool()
def structured() -> CallToolResult:
    return CallToolResult(content=[], structured_content={"n": 2**70})


@server.tool()
def fail() -> str:
    raise ValueError("no")


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def die_once(journal: str) -> str:
    with open(journal, "a") as file:
        file.write("x")
    if Path(journal).read_text() == "x":
        os._exit(1)
    return "survived"


@server.tool()
async def hang() -> None:
    await asyncio.Event().wait()


@server.tool()
async def stay_connected(port: int) -> None:
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        await asyncio.Event().wait()
    finally:
        writer.write(b"cancelled")
        writer.close()


def named(name):
    server.tool(name=name)(lambda: name)


for each in ("a.b", "a/b", "a_b", "x" * 70 + "1", "x" * 70 + "2"):
    named(each)


async def guarded(scope, receive, send):
    if scope["type"] == "http" and (b"authorization", b"Bearer sesame") not in scope["headers"]:
        await send({"type": "http.response.start", "status": 401})
        await send({"type": "http.response.body"})
    else:
        await app(scope, receive, send)


if sys.argv[1:] == ["stubborn"]:
    server.run()
    time.sleep(200)
elif sys.argv[1:]:
    import socket

    app = server.streamable_http_app()
    web = uvicorn.Server(uvicorn.Config(guarded, log_level="error"))
    asyncio.run(web.serve([socket.socket(fileno=int(sys.argv[1]))]))
else:
    server.run()
