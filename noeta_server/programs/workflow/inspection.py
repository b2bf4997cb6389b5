"""Finding out from a task's log whether it may have changed anything."""

import asyncio
from collections.abc import Sequence

from noeta_client.errors import TaskNotFound, UnreadableLog
from noeta_server.kernel.workflow.waves import WaveTask
from noeta_server.runner.link import Link

_READS_AT_ONCE = 16


async def first_change(link: Link, tasks: Sequence[WaveTask]) -> tuple[WaveTask, str] | None:
    """One of the tasks that started a tool or a step that is not read_only, and what it started."""
    for start in range(0, len(tasks), _READS_AT_ONCE):
        some = tasks[start : start + _READS_AT_ONCE]
        changes = await asyncio.gather(*(_change_in(link, task.child_id) for task in some))
        if found := next((pair for pair in zip(some, changes, strict=True) if pair[1]), None):
            return found
    return None


async def _change_in(link: Link, task_id: str) -> str:
    """It looks through the task's children, its earlier attempts and its successors too."""
    unread, seen = [task_id], {task_id}
    while unread:
        related: list[str] = []
        try:
            async for recorded in link.events(unread.pop(), 0, None):
                event = recorded.event
                record = event.extension_recorded
                if event.HasField("tool_started") and not event.tool_started.read_only:
                    return f"started the tool {event.tool_started.call.name!r}"
                if (step := record.workflow.step_started).attempt == 1 and not step.read_only:
                    return f"started the step {step.name!r}"
                related += (each.child_id for each in record.workflow.wave_dispatched.attempts)
                related += (each.id for each in record.core.spawned.children)
                related += filter(None, (event.task_created.history_from, event.task_ended.continued_as))
        except (TaskNotFound, UnreadableLog):
            return "has a log that cannot be read"
        unread += set(related) - seen
        seen.update(related)
    return ""
