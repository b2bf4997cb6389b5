"""How a remote agent's run is told to continue the remote context of an earlier one."""

import msgspec

from noeta_client.contract.text import from_json, to_json
from noeta_server.kernel.workflow.state import NOTICE_KIND
from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.tool import ToolError
from noeta_server.sdk.workflow import WorkflowContext


class _FollowUp(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    remote_context_id: str


def read(input: str) -> tuple[str, str]:
    """The text to send, and the context to send it in, which is empty for a new one."""
    try:
        found = msgspec.json.decode(input, type=_FollowUp)
    except (msgspec.DecodeError, RecursionError):
        return input, ""
    return found.text, found.remote_context_id


def plain(text: str) -> str:
    """Text that looks like a follow-up is wrapped, or a model could join any remote conversation."""
    return text if read(text) == (text, "") else to_json(_FollowUp(text, ""))


def announce(ctx: WorkflowContext, task_id: str, context_id: str) -> None:
    text = f"The remote task is {task_id}" if task_id else "The remote agent replied with no task"
    ctx.notify(text, data={"remote_task_id": task_id, "remote_context_id": context_id})


async def write(ctx: ToolContext, text: str, earlier_id: str) -> str:
    """The input of a run that goes on from the earlier one, if one is named."""
    if not earlier_id:
        return plain(text)
    context_id = ""
    async for recorded in ctx.events(earlier_id):
        if (notice := recorded.event.extension_recorded.core.notice).kind == NOTICE_KIND:
            context_id = from_json(notice.data_json, {}).get("remote_context_id", context_id)
    if not context_id:
        raise ToolError(f"Task {earlier_id} left no remote conversation to continue; leave out `resume`.")
    return to_json(_FollowUp(text, context_id))
