"""Lets the model read results that were too long to show, or that compaction has shortened."""

from noeta_client import v1 as pb
from noeta_client.content import attachment_of, text_of
from noeta_client.contract.limits import PAGE_CHARS
from noeta_server.sdk.context import ToolContext, backend_of
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.tool import ToolError, tool

_EVENTS_AT_ONCE = 500


@tool(read_only=True, deferred=True)
async def read_result(ctx: ToolContext, call_id: str, offset: int = 0) -> list[pb.Block]:
    """Read the full result of an earlier tool call that was cut short or removed to save room.

    Args:
        call_id: The id of that call.
        offset: How many characters to skip.
    """
    result = await _find(ctx, call_id)
    text = (await ctx.get_blob(result.blob_id)).decode() if result.blob_id else text_of(result.content)
    if not 0 <= offset <= len(text):
        raise ToolError(f"offset must be from 0 to {len(text)}.")
    end = offset + PAGE_CHARS
    files = [block for block in result.content if attachment_of(block) and not offset]
    return [
        pb.Block(text=text[offset:end] + (more(call_id, end, len(text)) if end < len(text) else "")),
        *files,
    ]


def more(call_id: str, offset: int, length: int) -> str:
    call = f'{read_result.name} with call_id="{call_id}" and offset={offset}'
    return f"\n[Cut at character {offset} of {length}. For more, call {call}.]"


def reader() -> pb.Block:
    """Makes the tool available from here on."""
    return pb.Block(tool_reference=pb.ToolReference(tool_name=read_result.name))


async def _find(ctx: ToolContext, call_id: str) -> pb.ToolResult:
    """Search back from the end of the log, and on through the logs that it continues."""
    task_id, through = ctx.task_id, backend_of(ctx).state.seq
    while task_id and call_id in backend_of(ctx).state.history.call_ids:
        after = max(through - _EVENTS_AT_ONCE, 0)
        created = pb.TaskCreated()
        async for recorded in ctx.events(task_id, after=after, through=through):
            if recorded.event.tool_finished.result.call_id == call_id:
                return recorded.event.tool_finished.result
            if recorded.seq == 1:
                created = recorded.event.task_created
        task_id, through = (task_id, after) if after else (created.history_from, created.history_through)
    raise ToolError(f"No finished call has the id {call_id!r}.")


class Results(Plugin):
    name = "results"
    tools = (read_result,)
