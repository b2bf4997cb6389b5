"""Reading a turn as an A2A task, waiting for it, and stopping it."""

import asyncio
from contextlib import aclosing, suppress

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import TaskNotCancelableError

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB, MOST_COUNT
from noeta_client.contract.own_reply import closing_outcome
from noeta_client.errors import Unavailable
from noeta_server.web.a2a.methods.ids import context_id_of, has_closed, read_again, task_id_of
from noeta_server.web.a2a.methods.parts import parts_of
from noeta_server.web.a2a.methods.requests import open_requests
from noeta_server.web.a2a.methods.status import agent_message, answer_artifact, status_of
from noeta_server.web.calls import Call
from noeta_server.web.offloading import on_thread_if_large

# A stop takes a runner, and a workflow may clean up first, so the wait for one has to end somewhere.
_STOP_WAIT_S = 10.0
# By default a gRPC client refuses a response of over 4 MiB. The rest is room for what wraps the task.
_MOST_TASK_BYTES = 4 * MIB - 1024
WATCH_CUT_SHORT = "The store stopped before the task did; get the task, or subscribe to it"


async def read_task(call: Call, turn: pb.Turn, history_length: int | None) -> a2a.Task:
    return await as_task(call, *await standing(call, turn), history_length)


async def settled_task(call: Call, turn: pb.Turn, history_length: int | None) -> a2a.Task:
    """Wait until the turn has closed, or cannot go on without a person."""
    outcome = await _outcome(call, turn)
    return await as_task(call, await read_again(call, turn), outcome, history_length)


async def stop_task(call: Call, turn: pb.Turn) -> a2a.Task:
    if has_closed(turn):
        raise TaskNotCancelableError("The task has already ended")
    cancel = pb.Cancel(message_id=turn.message_id, reason="Cancelled over A2A")
    await call.ask(pb.PostRequest(task_id=turn.task_id, body=pb.InboxBody(cancel=cancel)))
    with suppress(TimeoutError):
        async with asyncio.timeout(_STOP_WAIT_S):
            await _outcome(call, turn, pb.FOLLOW_UNSPECIFIED)
    return await read_task(call, await read_again(call, turn), None)


async def standing(call: Call, turn: pb.Turn) -> tuple[pb.Turn, pb.Outcome]:
    """Where the turn stands, with no waiting."""
    outcome = pb.Outcome()
    if turn.status == pb.TURN_STATUS_ASKING:
        turn, requests = await open_requests(call, turn)
        outcome.pending.extend(requests)
    if has_closed(turn):
        return turn, await _final_outcome(call, turn)
    if turn.status == pb.TURN_STATUS_QUEUED or outcome.pending:
        outcome.turn_status = pb.TURN_STATUS_ASKING if outcome.pending else pb.TURN_STATUS_QUEUED
        return turn, outcome
    return turn, await _running_outcome(call, turn)


async def as_task(
    call: Call, turn: pb.Turn, outcome: pb.Outcome, history_length: int | None, *, with_artifacts: bool = True
) -> a2a.Task:
    history = (
        [agent_message(turn, [a2a.Part(text=outcome.answer)])]
        if outcome.answer and history_length != 0
        else []
    )
    if history_length is None or history_length > len(history):
        history = await _first_message(call, turn) + history
    return await on_thread_if_large(outcome.ByteSize(), _build_task, turn, outcome, history, with_artifacts)


def _build_task(
    turn: pb.Turn, outcome: pb.Outcome, history: list[a2a.Message], with_artifacts: bool
) -> a2a.Task:
    task = a2a.Task(
        id=task_id_of(turn), context_id=context_id_of(turn), status=status_of(turn, outcome), history=history
    )
    if outcome.answer and with_artifacts:
        task.artifacts.append(answer_artifact(outcome.answer))
    # History only repeats the artifact and what the caller sent, so it gives way first.
    for message in reversed(task.history):
        if task.ByteSize() > _MOST_TASK_BYTES:
            del message.parts[:]
            message.parts.add(text="[too large to repeat]")
    return task


async def _running_outcome(call: Call, turn: pb.Turn) -> pb.Outcome:
    """It says whether the task, or a descendant, is blocked or over budget."""
    outcome = pb.Outcome(turn_status=pb.TURN_STATUS_RUNNING)
    task: pb.Task = (await call.ask(pb.GetTaskRequest(task_id=turn.task_id, newest=True))).task
    if task.status == pb.TASK_STATUS_RUNNING:
        return outcome
    blocked = await call.ask(pb.ListTasksRequest(root_id=task.root_id, blocked=True, page_size=1))
    if blocked.tasks:
        outcome.blocked.CopyFrom(blocked.tasks[0].blocked)
    elif (await call.ask(pb.ListTasksRequest(root_id=task.root_id, over_budget=True, page_size=1))).tasks:
        outcome.over_budget = "A budget is spent, and the task will go on once that is raised."
    return outcome


async def _final_outcome(call: Call, turn: pb.Turn) -> pb.Outcome:
    """Reading the event that closed the turn costs much less than a watch, but not every turn has one."""
    if turn.last_seq:
        recorded = await _event(call, turn, turn.last_seq)
        if recorded.event.waiting.reply_to == turn.inbox_seq:
            outcome = closing_outcome(turn.task_id, recorded)
            outcome.turn_status = turn.status
            return outcome
    return await _outcome(call, turn)


async def _event(call: Call, turn: pb.Turn, seq: int) -> pb.Recorded:
    response = await call.ask(pb.EventsRequest(task_id=turn.task_id, after_seq=seq - 1, through_seq=seq))
    recorded: pb.Recorded = response.page.events[0]
    return recorded


async def _outcome(call: Call, turn: pb.Turn, follow: pb.Follow.ValueType = pb.FOLLOW_OUTCOME) -> pb.Outcome:
    request = pb.WatchRequest(
        task_id=turn.task_id, message_id=turn.message_id, follow=follow, after_seq=MOST_COUNT
    )
    outcome: pb.Outcome | None = None
    async with aclosing(call.follow(request)) as updates:
        async for update in updates:
            outcome = update.outcome if update.HasField("outcome") else outcome
    if outcome is None:
        raise Unavailable(WATCH_CUT_SHORT)
    return outcome


async def _first_message(call: Call, turn: pb.Turn) -> list[a2a.Message]:
    """The message that began the turn. It is missing only while it is far back in a very full inbox."""
    items: list[pb.InboxItem] = []
    if not turn.taken_seq:
        unread = await call.ask(pb.GetTaskRequest(task_id=turn.task_id, with_unread=True))
        items = [item for item in unread.task.unread_items if item.seq == turn.inbox_seq]
        turn = turn if items else await read_again(call, turn)
    if turn.taken_seq:
        taken = (await _event(call, turn, turn.taken_seq)).event.input_taken
        items = [item for item in taken.items if item.seq == turn.inbox_seq]
    return [
        a2a.Message(
            message_id=turn.message_id,
            task_id=task_id_of(turn),
            context_id=context_id_of(turn),
            role=a2a.ROLE_USER,
            parts=parts_of(item.body.message.message.content),
        )
        for item in items
    ]
