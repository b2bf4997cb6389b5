"""A request in the Chat Completions API's form."""

from collections.abc import Iterator

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.encoding import (
    Json,
    Turn,
    extras,
    has_image,
    image_url,
    joined,
    marked_result_blocks,
    turns,
    wire_name,
)
from noeta_server.models.schemas import function_of, output_rules

_ID_CHARS = 40


def encode_request(request: ModelRequest, family: str) -> Json:
    system, schema = output_rules(request, optional_fields=False, model=family)
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for turn in turns(request, family):
        messages += [_assistant_message(turn, family)] if turn.assistant else _user_messages(turn)
    body: Json = {"messages": messages}
    if request.tools:
        body["tools"] = [
            {"type": "function", "function": function_of(tool, model=family)} for tool in request.tools
        ]
    if schema:
        format = {"name": "answer", "schema": schema, "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": format}
    return body


def _user_messages(turn: Turn) -> Iterator[Json]:
    # A tool's message holds only text, so its images follow in the user's.
    shown: list[pb.Block] = []
    for result in turn.results:
        id, blocks = wire_name(result.call_id, _ID_CHARS), marked_result_blocks(result)
        if images := [block for block in blocks if block.HasField("image")]:
            shown += pb.Block(text=f"From call {id}:"), *images
        yield {"role": "tool", "tool_call_id": id, "content": joined(blocks) or "(the image follows)"}
    if shown := shown + turn.blocks:
        yield {"role": "user", "content": list(map(_part, shown)) if has_image(shown) else joined(shown)}


def _part(block: pb.Block) -> Json:
    if block.HasField("image"):
        return {"type": "image_url", "image_url": {"url": image_url(block.image)}}
    return {"type": "text", "text": block.text}


def _assistant_message(turn: Turn, family: str) -> Json:
    message: Json = {"role": "assistant", "content": joined(turn.blocks) or None}
    for block in turn.blocks:
        if block.HasField("tool_use"):
            use = block.tool_use
            function = {"name": wire_name(use.name), "arguments": use.input_json or "{}"}
            call = {"id": wire_name(use.id, _ID_CHARS), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call | extras(block, family))
        elif block.HasField("thinking") and (field := extras(block, family).get("field")):
            message[field] = block.thinking.text
    return message
