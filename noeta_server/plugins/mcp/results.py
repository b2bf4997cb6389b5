"""An MCP tool's result as a tool's output."""

import base64
from contextlib import suppress

from mcp import types

from noeta_client import v1 as pb
from noeta_client.content import attachment_of
from noeta_client.contract.limits import IMAGE_TYPES, PDF_TYPE
from noeta_client.contract.text import clean, to_json
from noeta_server.sdk.tool import ToolOutput


def output_of(result: types.CallToolResult) -> ToolOutput:
    contents, structured = list(result.content), result.structured_content
    # Servers are asked to repeat structured content as text, and the model need not read it twice.
    has_text = any(isinstance(each, types.TextContent) and each.text.strip() for each in contents)
    if structured is not None and not has_text:
        contents.append(types.TextContent(text=to_json(structured)))
    blocks: list[pb.Block] = []
    for block in map(_block, contents):
        # Readers join text blocks with nothing between them.
        if block.text and any(each.text for each in blocks[-1:]):
            blocks[-1].text += "\n"
        if block.text or attachment_of(block):
            blocks.append(block)
    return ToolOutput(blocks, result.is_error, None if structured is None else {"structured": structured})


def _block(content: types.ContentBlock) -> pb.Block:
    match content:
        case types.TextContent():
            return pb.Block(text=clean(content.text))
        case types.ResourceLink():
            about = f" {content.description}" if content.description else ""
            return pb.Block(text=clean(f"[{content.name}: {content.uri}]{about}"))
        case types.EmbeddedResource():
            resource = content.resource
            if isinstance(resource, types.TextResourceContents):
                return pb.Block(text=clean(resource.text))
            return _binary(resource.blob, resource.mime_type or "binary", f" from {resource.uri}")
    return _binary(content.data, content.mime_type, "")


def _binary(encoded: str, media_type: str, origin: str) -> pb.Block:
    with suppress(ValueError):
        if media_type in IMAGE_TYPES:
            return pb.Block(image=pb.Image(media_type=media_type, data=base64.b64decode(encoded)))
        if media_type == PDF_TYPE:
            return pb.Block(document=pb.Document(media_type=media_type, data=base64.b64decode(encoded)))
        if media_type.startswith(("text/", "application/json")):
            return pb.Block(text=base64.b64decode(encoded).decode())
    return pb.Block(text=clean(f"[The result held {media_type} content{origin} that cannot be shown.]"))
