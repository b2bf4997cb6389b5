"""What a turn has asked so far, and which messages answered it, read from the logs."""

from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from noeta_client import v1 as pb
from noeta_client.contract.limits import LARGEST_PAGE
from noeta_client.errors import InvalidRequest, TaskNotFound, TooLarge
from noeta_server.kernel.task.waits import requests_opened
from noeta_server.web.a2a.methods.ids import request_name
from noeta_server.web.calls import Call

_MOST_TASKS = 100


@dataclass
class Past:
    # The names of the requests, open or closed.
    asked: set[str] = field(default_factory=set)
    # By the name of its request, the id of the message that carried each answer.
    answered_by: dict[str, str] = field(default_factory=dict)
    # False if there were too many tasks to read them all, or the run has gone on in a successor.
    is_whole: bool = True


async def read_past(call: Call, turn: pb.Turn, named_tasks: Iterable[str]) -> Past:
    """The logs of `named_tasks` are read even when the past is not whole."""
    past = Past()
    if not turn.first_seq:
        return past
    own, opened_at = await _read_log(call, past, turn.task_id, turn.first_seq - 1, turn.last_seq or None)
    tree = await call.ask(pb.ListTasksRequest(root_id=turn.task_id, page_size=LARGEST_PAGE))
    others = {
        each.id for each in tree.tasks if each.status < pb.TASK_STATUS_DONE or each.updated_at >= opened_at
    }
    if own.continued_as or tree.next_page_token or len(others) > _MOST_TASKS:
        past.is_whole, others = False, set()
    for task_id in others - {turn.task_id}:
        await _read_log(call, past, task_id)
    for task_id in set(named_tasks) - others - {turn.task_id}:
        # The caller wrote this id, and it may be that of no task.
        with suppress(TaskNotFound, InvalidRequest, TooLarge):
            await _read_log(call, past, task_id)
    return past


async def _read_log(
    call: Call, past: Past, task_id: str, after: int = 0, through: int | None = None
) -> tuple[pb.Task, float]:
    """Return the task, and the time of the first event that was read."""

    def note(items: Iterable[pb.InboxItem]) -> None:
        for item in items:
            if (answer := item.body.answer).message_id:
                past.answered_by[request_name(task_id, answer.request_id)] = answer.message_id

    # Items move from the inbox to the log, so reading them in that order misses none.
    task: pb.Task = (await call.ask(pb.GetTaskRequest(task_id=task_id, with_unread=True))).task
    note(task.unread_items)
    request, first_at = pb.EventsRequest(task_id=task_id, after_seq=after, through_seq=through), 0.0
    async with aclosing(call.follow(request)) as responses:
        async for response in responses:
            for recorded in response.page.events:
                request.after_seq, first_at = recorded.seq, first_at or recorded.at
                note(recorded.event.input_taken.items)
                opened = requests_opened(recorded.event)
                past.asked.update(request_name(task_id, each.request_id) for each in opened)
    return task, first_at
