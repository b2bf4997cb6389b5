"""From a tool's output to a ToolFinished that fits an event and a model's window."""

from typing import Any

from noeta_client import v1 as pb
from noeta_client.content import attachment_of, text_of
from noeta_client.contract.limits import BLOB_BYTES, ITEM_BYTES, MIB, PAGE_CHARS, RESULT_CHARS
from noeta_client.contract.sizes import check_bytes
from noeta_client.contract.text import checked_json, clean, clip, to_json
from noeta_server.kernel.agent.state import ToolCall
from noeta_server.kernel.task import events
from noeta_server.kernel.task.errors import Failed, message_of
from noeta_server.kernel.task.waits import requests_opened
from noeta_server.plugins.results import more, reader
from noeta_server.runner import user_code
from noeta_server.runner.effects import Effect
from noeta_server.runner.scrubber import Scrubber
from noeta_server.sdk import values
from noeta_server.sdk.context import Park
from noeta_server.sdk.tool import ToolOutput, to_blocks

_INLINE_FILE_BYTES = MIB // 4
_SIDE_CHARS = MIB // 8
_RESULT_BLOCKS = ("text", "image", "document", "tool_reference")


def checked_output(value: object) -> ToolOutput:
    """What a tool or a hook returned, as an output that `finished_event` can take. Raises TypeError."""
    output = value if isinstance(value, ToolOutput) else ToolOutput(to_blocks(value))
    content = output.content
    if not isinstance(content, str):
        if not (isinstance(content, list | tuple) and all(isinstance(each, pb.Block) for each in content)):
            raise TypeError(f"its content must be text or a list of blocks, not {type(content).__name__}")
        if any(block.WhichOneof("kind") not in _RESULT_BLOCKS for block in content):
            raise TypeError(f"each of its blocks must be one of: {', '.join(_RESULT_BLOCKS)}")
    if not isinstance(output.end_turn, str | None):
        raise TypeError(f"end_turn must be the text of the answer, not {type(output.end_turn).__name__}")
    return ToolOutput(content, bool(output.is_error), output.meta, output.end_turn)


def scrubbed(output: ToolOutput, scrubber: Scrubber) -> ToolOutput:
    """The output without secrets. This comes before it is cut into pages, which could split one."""
    end_turn = output.end_turn and scrubber.text(output.end_turn)
    if isinstance(output.content, str):
        return ToolOutput(scrubber.text(output.content), output.is_error, output.meta, end_turn)
    copy = pb.ToolResult(content=output.content)
    scrubber.message(copy)
    return ToolOutput(list(copy.content), output.is_error, output.meta, end_turn)


def parked_event(call_id: str, park: Park) -> pb.Event:
    """Raises if the store would refuse it."""
    parked = pb.Parked(call_id=call_id, on=park.on, keys=park.keys, detail_json=park.detail_json)
    check_bytes(parked.ByteSize(), "what it waits for")
    event = events.core(parked=parked)
    requests_opened(event)
    return event


async def finished_event(effect: Effect[Any], call: ToolCall, output: ToolOutput) -> pb.Event:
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
        await _move_to_blobs(effect, result)
        if result.ByteSize() > ITEM_BYTES // 2:
            return events.tool_failed(call.id, "The tool ran, but its result has too many blocks to be kept.")
    if output.meta is not None:
        finished.meta_json = _meta_json(output.meta)
    if output.end_turn is not None:
        finished.end_turn = clip(clean(output.end_turn), 2 * _SIDE_CHARS)
    if call.approvals and (note := call.approval_note()):
        finished.note = clip(note, RESULT_CHARS)
    return event


def _meta_json(meta: object) -> str:
    """Meta is for display, so a fault in it must not cost the result."""
    try:
        text = user_code.call(lambda: checked_json(values.shown_json(meta)) if meta else "")
    except Failed as failure:
        return to_json({"dropped": clip(message_of(failure.error), events.ERROR_CHARS)})
    return text if len(text) <= _SIDE_CHARS else to_json({"dropped": f"over {_SIDE_CHARS} characters"})


async def _move_to_blobs(effect: Effect[Any], result: pb.ToolResult) -> None:
    inline = 0
    for block in result.content:
        if (file := attachment_of(block)) is None:
            continue
        size = len(file.data)
        if size > BLOB_BYTES:
            block.text = f"[A file of {size} bytes was left out: the limit is {BLOB_BYTES // MIB} MiB.]"
        elif size and (inline := inline + size) > _INLINE_FILE_BYTES:
            file.blob_id = await effect.log.link.put_blob(effect.log.task_id, file.data)
            file.data = b""
    text = text_of(result.content)
    if len(text) <= RESULT_CHARS:
        return
    result.blob_id, whole = await effect.store(text)
    cut = "" if whole else f" [Only the first {BLOB_BYTES // MIB} MiB were kept.]"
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
