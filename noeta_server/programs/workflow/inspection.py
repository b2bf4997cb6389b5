"""Finding out from a task's log whether it may have changed anything."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from noeta_client import v1 as pb
from noeta_client.errors import TaskNotFound, UnreadableLog
from noeta_server.kernel.workflow.waves import WaveTask
from noeta_server.runner.link import Link

READS_AT_ONCE = 16


async def first_change(link: Link, tasks: Sequence[WaveTask]) -> tuple[WaveTask, str] | None:
    """One of the tasks that started a tool or a step that is not read_only, and what it started."""
    for start in range(0, len(tasks), READS_AT_ONCE):
        some = tasks[start : start + READS_AT_ONCE]
        changes = await asyncio.gather(*(_change_in(link, task.child_id) for task in some))
        if found := next((pair for pair in zip(some, changes, strict=True) if pair[1]), None):
            return found
    return None


async def _change_in(link: Link, task_id: str) -> str:
    try:
        async with aclosing(events_under(link, task_id)) as events:
            async for event in events:
                if event.HasField("tool_started") and not event.tool_started.read_only:
                    return f"started the tool {event.tool_started.call.name!r}"
                step = event.extension_recorded.workflow.step_started
                if step.attempt == 1 and not step.read_only:
                    return f"started the step {step.name!r}"
    except (TaskNotFound, UnreadableLog):
        return "has a log that cannot be read"
    return ""


async def events_under(link: Link, task_id: str) -> AsyncGenerator[pb.Event, None]:
    """The events of a task, its children, its earlier attempts and its successors, one log after another."""
    unread, seen = [task_id], {task_id}
    while unread:
        related: list[str] = []
        async for recorded in link.events(unread.pop(), 0, None):
            yield (event := recorded.event)
            record = event.extension_recorded
            related += (each.child_id for each in record.workflow.wave_dispatched.attempts)
            related += (each.id for each in record.core.spawned.children)
            related += filter(None, (event.task_created.history_from, event.task_ended.continued_as))
        unread += set(related) - seen
        seen.update(related)
