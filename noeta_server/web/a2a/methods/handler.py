"""The A2A methods. They keep nothing: a task is the turn of a named message, read from the store."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import InvalidParamsError, PushNotificationNotSupportedError, UnsupportedOperationError
from a2a.utils.task import validate_history_length

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_client.contract.names import check_name
from noeta_server.web.a2a.methods.answers import answer_turn
from noeta_server.web.a2a.methods.ids import find_turn, has_closed, read_again
from noeta_server.web.a2a.methods.listing import list_tasks
from noeta_server.web.a2a.methods.sending import start_turn
from noeta_server.web.a2a.methods.streaming import Update, stream_turn
from noeta_server.web.a2a.methods.tasks import read_task, settled_task, standing, stop_task
from noeta_server.web.a2a.sizes import MOST_PARTS
from noeta_server.web.calls import Call

_NO_PUSH = "Push notifications are not supported; subscribe to the task instead"


class Handler(RequestHandler):
    """Each context's state has the caller's `call`, and the `agent` that was addressed.

    Required fields are checked here, since the SDK's check would walk each data part on the event loop.
    """

    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        call, length = context.state["call"], _history_length(params.configuration)
        turn, _ = await _deliver(call, context.state["agent"], params)
        if params.configuration.return_immediately:
            return await read_task(call, await read_again(call, turn), length)
        return await settled_task(call, turn, length)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        call, length = context.state["call"], _history_length(params.configuration)
        turn, is_new = await _deliver(call, context.state["agent"], params)
        turn = await read_again(call, turn)
        # A new task's stream has the same steps, however quickly its turn runs.
        turn, outcome = (
            (turn, pb.Outcome(turn_status=pb.TURN_STATUS_QUEUED)) if is_new else await standing(call, turn)
        )
        async with aclosing(stream_turn(call, turn, outcome, length, past_requests=False)) as updates:
            async for update in updates:
                yield update

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        call, turn = await _find(context, params.id)
        if has_closed(turn):
            raise UnsupportedOperationError("The task has ended, so it has no updates; get it instead")
        turn, outcome = await standing(call, turn)
        async with aclosing(stream_turn(call, turn, outcome, None, past_requests=True)) as updates:
            async for update in updates:
                yield update

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        length = _history_length(params)
        return await read_task(*await _find(context, params.id), length)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        return await stop_task(*await _find(context, params.id))

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        validate_history_length(params)
        _check_id(params.context_id, "contextId")
        return await list_tasks(context.state["call"], context.state["agent"].name, params)

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> NoReturn:
        raise UnsupportedOperationError("There is no extended card")

    async def _refuse_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise PushNotificationNotSupportedError(_NO_PUSH)

    on_create_task_push_notification_config = on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _refuse_push


async def _find(context: ServerCallContext, task_id: str) -> tuple[Call, pb.Turn]:
    _require(task_id, "id")
    call = context.state["call"]
    return call, await find_turn(call, context.state["agent"].name, task_id)


async def _deliver(call: Call, agent: pb.AgentInfo, params: a2a.SendMessageRequest) -> tuple[pb.Turn, bool]:
    """Return the message's turn, and whether this request began it."""
    message = params.message
    if params.configuration.HasField("task_push_notification_config"):
        raise PushNotificationNotSupportedError(_NO_PUSH)
    _require(params.HasField("message"), "message")
    _require(message.message_id, "message.messageId")
    _require(message.parts, "message.parts")
    if len(message.parts) > MOST_PARTS:
        raise errors.TooLarge(f"The message is over the limit of {MOST_PARTS} parts")
    if message.role != a2a.ROLE_USER:
        raise InvalidParamsError("A message's role must be ROLE_USER")
    _check_id(message.message_id, "messageId")
    _check_id(message.context_id, "contextId")
    if not message.task_id:
        turn, is_repeat = await start_turn(call, agent, message)
        return turn, not is_repeat
    turn = await find_turn(call, agent.name, message.task_id)
    await answer_turn(call, turn, message)
    return turn, False


def _require(value: object, field: str) -> None:
    if not value:
        violation = {"field": field, "message": "It is required."}
        raise InvalidParamsError(f"The request needs {field}", data={"errors": [violation]})


def _check_id(value: str, field: str) -> None:
    try:
        check_name(value, field)
    except (errors.InvalidRequest, errors.TooLarge) as error:
        raise InvalidParamsError(str(error)) from None


def _history_length(holder: a2a.SendMessageConfiguration | a2a.GetTaskRequest) -> int | None:
    validate_history_length(holder)
    return holder.history_length if holder.HasField("history_length") else None
