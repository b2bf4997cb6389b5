"""From a tool's output to a ToolFinished that fits an event and a model's window."""

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.limits import BLOB_BYTES, MIB, PAGE_CHARS, RESULT_CHARS
from noeta_client.text import checked_json, clean, clip, to_json
from noeta_server.context import ToolContext
from noeta_server.kernel.calls import approval_note
from noeta_server.kernel.state import Call
from noeta_server.plugins.results import more, reader
from noeta_server.tools.base import ToolOutput

_INLINE_IMAGE_BYTES = MIB // 4
_SIDE_CHARS = MIB // 8


async def finished_event(context: ToolContext, call: Call, output: ToolOutput) -> pb.Event:
    event = pb.Event()
    finished = event.tool_finished
    result = finished.result
    result.call_id = call.id
    if output.is_error:
        result.is_error = True
    if isinstance(output.content, str):
        result.content.add().text = clean(output.content)
        size = len(output.content)
    else:
        result.content.extend(output.content)
        size = result.ByteSize()
    if size > PAGE_CHARS:
        await _move_to_blobs(context, result)
    if output.meta:
        finished.meta_json = _meta_json(output.meta)
    if output.end_turn is not None:
        finished.end_turn = clip(clean(output.end_turn), 2 * _SIDE_CHARS)
    if call.approvals and (note := approval_note(call)):
        finished.note = clip(note, RESULT_CHARS)
    return event


def _meta_json(meta: object) -> str:
    """Meta is for display, so a fault in it must not cost the result."""
    try:
        text = checked_json(to_json(meta))
    except (TypeError, ValueError, RecursionError) as error:
        return to_json({"dropped": str(error)})
    return text if len(text) <= _SIDE_CHARS else to_json({"dropped": f"over {_SIDE_CHARS} characters"})


async def _move_to_blobs(context: ToolContext, result: pb.ToolResult) -> None:
    inline = 0
    for block in result.content:
        size = len(block.image.data)
        if size > BLOB_BYTES:
            block.text = f"[An image of {size} bytes was left out: the limit is {BLOB_BYTES // MIB} MiB.]"
        elif size and (inline := inline + size) > _INLINE_IMAGE_BYTES:
            block.image.blob_id = await context.put_blob(block.image.data)
            block.image.data = b""
    text = text_of(result.content)
    if len(text) <= RESULT_CHARS:
        return
    data = text.encode()
    result.blob_id = await context.put_blob(data[:BLOB_BYTES].decode(errors="ignore").encode())
    cut = f" [Only the first {BLOB_BYTES // MIB} MiB were kept.]" if len(data) > BLOB_BYTES else ""
    footer = more(result.call_id, PAGE_CHARS, len(text)) + cut
    others = [block for block in result.content if not block.HasField("text")]
    blocks = [
        pb.Block(text=text[:PAGE_CHARS] + footer),
        *others,
        reader(),
    ]
    result.CopyFrom(
        pb.ToolResult(
            call_id=result.call_id, is_error=result.is_error, blob_id=result.blob_id, content=blocks
        )
    )
