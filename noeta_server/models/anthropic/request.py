"""A request in the Messages API's form."""

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.limits import PDF_TYPE
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.encoding import (
    Json,
    Turn,
    document_base64,
    image_parts,
    result_blocks,
    turns,
    wire_name,
)
from noeta_server.models.schemas import function_of, output_rules


def encode_request(request: ModelRequest, family: str, cache_ttl: str | None) -> Json:
    system, schema = output_rules(request, optional_fields=True)
    body: Json = {"messages": [_message(turn) for turn in turns(request, family)]}
    if system:
        body["system"] = [{"type": "text", "text": system}]
    if request.tools:
        body["tools"] = [function_of(tool, "input_schema") for tool in request.tools]
    if request.effort:
        body["output_config"] = {"effort": request.effort}
    if schema:
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    # Writing to the cache costs extra, and nothing continues a call outside the conversation.
    if cache_ttl and request.purpose == "turn":
        _mark_for_cache(body, {"type": "ephemeral", "ttl": cache_ttl})
    return body


def _mark_for_cache(body: Json, mark: Json) -> None:
    """Mark what all of an agent's tasks share, the end, and where the last request ended.

    A mark looks back only about 20 blocks, so the one at the end would miss after a wide batch of calls.
    """
    shared = body.get("system") or body.get("tools")
    for blocks in (shared, *(message["content"] for message in body["messages"][-1:-4:-2])):
        if blocks:
            blocks[-1]["cache_control"] = mark


def _message(turn: Turn) -> Json:
    content = [*map(_result, turn.results), *map(_block, turn.blocks)]
    return {"role": "assistant" if turn.assistant else "user", "content": content}


def _result(result: pb.ToolResult) -> Json:
    blocks = result_blocks(result)
    plain = len(blocks) == 1 and not result.block_list and blocks[0].text
    made: Json = {"type": "tool_result", "tool_use_id": wire_name(result.call_id)}
    made["content"] = plain or [_block(block) for block in blocks]
    if result.is_error:
        made["is_error"] = True
    return made


def _block(block: pb.Block) -> Json:
    match block.WhichOneof("kind"):
        case "tool_use":
            use = block.tool_use
            input = msgspec.Raw(use.input_json or "{}")
            return {"type": "tool_use", "id": wire_name(use.id), "name": wire_name(use.name), "input": input}
        case "thinking" if block.thinking.data:
            return {"type": "redacted_thinking", "data": block.thinking.data}
        case "thinking":
            return {
                "type": "thinking",
                "thinking": block.thinking.text,
                "signature": block.thinking.signature,
            }
        case "image":
            media_type, data = image_parts(block.image)
            return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
        case "document":
            source = {"type": "base64", "media_type": PDF_TYPE, "data": document_base64(block.document)}
            title = {"title": block.document.name} if block.document.name else {}
            return {"type": "document", "source": source, **title}
        case _:
            return {"type": "text", "text": block.text}
