"""Keeps the usable part of an answer that the SDK would reject whole."""

from typing import Any

from mcp import types
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from noeta_client.contract.text import clip

# Where the names of malformed tools are put in the `_meta` of a page of tools.
MALFORMED = "noeta/malformed"


async def keep_usable(message: Any, call_next: Any) -> Any:
    """A middleware for the SDK's client, which sees each result before the SDK validates it."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        version = message.context.protocol_version
        malformed = [each for each in tools if not _is_tool(each, result, version)]
        return result | {
            "tools": [each for each in tools if each not in malformed],
            "_meta": {MALFORMED: [_field(each, "name") for each in malformed]},
        }
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        # Some servers leave `content` out when they have structured content.
        content = result.get("content") or []
        if isinstance(content, list):
            return result | {"content": [each if _is_content(each) else _note(each) for each in content]}
    return result


def _is_tool(tool: object, page: dict[str, Any], version: str) -> bool:
    try:
        validate_server_result("tools/list", version, page | {"tools": [tool]})
    except ValidationError:
        return False
    return True


def _is_content(content: object) -> bool:
    try:
        types.CallToolResult.model_validate({"content": [content]})
    except ValidationError:
        return False
    return True


def _note(content: object) -> dict[str, Any]:
    text = f"[The result held {_field(content, 'type')} content that cannot be read.]"
    return types.TextContent(text=text).model_dump(by_alias=True, exclude_none=True)


def _field(item: object, name: str) -> str:
    return clip(str(item.get(name, "?")), 200) if isinstance(item, dict) else "?"
