"""One tool of an MCP server: its name, its arguments and its results."""

import base64
from contextlib import suppress
from typing import Any, Unpack

from mcp import types

from noeta_client import v1 as pb
from noeta_client.contract.limits import IMAGE_TYPES
from noeta_client.contract.text import clean, to_json
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.models.encoding import wire_name
from noeta_server.plugins.mcp.connection import Connection, Lost, Unreachable
from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.tool import Options, ToolError, ToolOutput, unknown_outcome
from noeta_server.tools.described import DescribedTool


class McpTool(DescribedTool):
    def __init__(
        self, server: str, listed: types.Tool, connection: Connection, **options: Unpack[Options]
    ) -> None:
        schema_json = to_json(listed.input_schema)
        name = wire_name(f"{server}__{listed.name}")
        super().__init__(ToolSpec(name, clean(listed.description or ""), schema_json), **options)
        self._server, self._own_name, self._connection = server, listed.name, connection

    async def run(self, ctx: ToolContext, arguments: dict[str, Any]) -> ToolOutput:
        cause = ""
        for _ in range(2 if self.retry_safe or self.read_only else 1):
            try:
                return _output(await self._connection.call(self._own_name, arguments))
            except Lost as error:
                cause = f"the MCP server {self._server} gave no result ({error})"
            except Unreachable as error:
                if not cause:
                    raise ToolError(f"This call was not sent. MCP server {self._server}: {error}") from None
        return unknown_outcome(cause)


def _output(result: types.CallToolResult) -> ToolOutput:
    blocks: list[pb.Block] = []
    for block in map(_block, result.content):
        # Readers join text blocks with nothing between them.
        if block.text and any(each.text for each in blocks[-1:]):
            blocks[-1].text += "\n"
        if block.text or block.HasField("image"):
            blocks.append(block)
    if result.structured_content is None:
        return ToolOutput(blocks, result.is_error)
    # Servers are asked to repeat structured content as text, and the model need not read it twice.
    if not any(block.text for block in blocks):
        blocks.append(pb.Block(text=to_json(result.structured_content)))
    return ToolOutput(blocks, result.is_error, {"structured": result.structured_content})


def _block(content: types.ContentBlock) -> pb.Block:
    match content:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return pb.Block(text=clean(text))
        case types.ResourceLink():
            return pb.Block(text=clean(f"[{content.name}: {content.uri}]"))
        case types.ImageContent(data=data, mime_type=kind) if kind in IMAGE_TYPES:
            with suppress(ValueError):
                return pb.Block(image=pb.Image(media_type=kind, data=base64.b64decode(data)))
    return pb.Block(text=f"[The result held {content.type} content that cannot be shown.]")
