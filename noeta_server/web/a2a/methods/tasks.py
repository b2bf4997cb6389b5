"""Reading a turn as an A2A task, waiting for it, and stopping it."""

import asyncio
from contextlib import aclosing, suppress

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import TaskNotCancelableError

from noeta_client import v1 as pb
from noeta_client.contract.limits import MOST_COUNT
from noeta_client.errors import Unavailable
from noeta_server.web.a2a.methods.ids import context_id_of, has_closed, read_again, task_id_of
from noeta_server.web.a2a.methods.parts import parts_of
from noeta_server.web.a2a.methods.requests import open_requests
from noeta_server.web.a2a.methods.status import agent_message, answer_artifact, status_of
from noeta_server.web.calls import Call

# A stop takes a runner, and a workflow may clean up first, so the wait for one has to end somewhere.
_STOP_WAIT_S = 10.0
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
        return turn, await _outcome(call, turn)
    if turn.status == pb.TURN_STATUS_QUEUED or outcome.pending:
        outcome.turn_status = pb.TURN_STATUS_ASKING if outcome.pending else pb.TURN_STATUS_QUEUED
        return turn, outcome
    outcome.turn_status = pb.TURN_STATUS_RUNNING
    task: pb.Task = (await call.ask(pb.GetTaskRequest(task_id=turn.task_id, newest=True))).task
    if task.HasField("blocked"):
        outcome.blocked.CopyFrom(task.blocked)
    elif task.spent_budget_id:
        outcome.over_budget = "The task has spent its budget, and will go on once that is raised."
    return turn, outcome


async def as_task(call: Call, turn: pb.Turn, outcome: pb.Outcome, history_length: int | None) -> a2a.Task:
    task = a2a.Task(id=task_id_of(turn), context_id=context_id_of(turn), status=status_of(turn, outcome))
    history = []
    if outcome.answer:
        task.artifacts.append(answer_artifact(outcome.answer))
        history.append(agent_message(turn, [a2a.Part(text=outcome.answer)]))
    if history_length is None or history_length > len(history):
        history = await _first_message(call, turn) + history
    if history_length != 0:
        task.history.extend(history)
    return task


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
    if seq := turn.taken_seq:
        taken = await call.ask(pb.EventsRequest(task_id=turn.task_id, after_seq=seq - 1, through_seq=seq))
        items = [item for item in taken.page.events[0].event.input_taken.items if item.seq == turn.inbox_seq]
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
