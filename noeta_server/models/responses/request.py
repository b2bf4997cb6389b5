"""A request in the Responses API's form."""

from collections.abc import Iterator

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.encoding import (
    Json,
    Turn,
    extras,
    has_attachment,
    image_url,
    joined,
    marked_result_blocks,
    openai_file,
    turns,
    wire_name,
)
from noeta_server.models.schemas import function_of, output_rules


def encode_request(request: ModelRequest, family: str) -> Json:
    system, schema = output_rules(request, optional_fields=False)
    items: list[Json] = []
    for turn in turns(request, family):
        items += _assistant_items(turn, family) if turn.assistant else _user_items(turn)
    body: Json = {"input": items}
    if system:
        body["instructions"] = system
    if request.tools:
        # Strict mode would make every optional argument required.
        body["tools"] = [{"type": "function", **function_of(tool), "strict": False} for tool in request.tools]
    if schema:
        body["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}
    if request.task_id:
        body["prompt_cache_key"] = wire_name(request.task_id)
    return body


def _user_items(turn: Turn) -> Iterator[Json]:
    for result in turn.results:
        blocks = marked_result_blocks(result)
        output = list(map(_part, blocks)) if result.block_list or has_attachment(blocks) else joined(blocks)
        yield {"type": "function_call_output", "call_id": wire_name(result.call_id), "output": output}
    if turn.blocks:
        yield {"type": "message", "role": "user", "content": list(map(_part, turn.blocks))}


def _part(block: pb.Block) -> Json:
    if block.HasField("image"):
        return {"type": "input_image", "image_url": image_url(block.image), "detail": "auto"}
    if block.HasField("document"):
        return {"type": "input_file", **openai_file(block.document)}
    return {"type": "input_text", "text": block.text}


def _assistant_items(turn: Turn, family: str) -> Iterator[Json]:
    reasoned = False
    for block in turn.blocks:
        own = extras(block, family)
        if block.HasField("thinking"):
            reasoned = True
            yield {"type": "reasoning", "summary": [], **own, "encrypted_content": block.thinking.data}
            continue
        if not reasoned:
            # An item's id ties it to the reasoning before it, and is refused once that is gone.
            own.pop("id", None)
        if block.HasField("tool_use"):
            use = block.tool_use
            call = {"call_id": wire_name(use.id), "name": wire_name(use.name)}
            yield {"type": "function_call", **call, "arguments": use.input_json or "{}", **own}
        elif "id" in own:
            content = [{"type": "output_text", "text": block.text, "annotations": []}]
            yield {"type": "message", "role": "assistant", "status": "completed", "content": content, **own}
        else:
            yield {"type": "message", "role": "assistant", "content": block.text, **own}
