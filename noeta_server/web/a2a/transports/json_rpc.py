"""Reading JSON-RPC requests, calling the handler's methods, and writing their results.

The SDK's dispatcher is not used. It converts messages of any size on the event loop, logs a caller's mistakes
with their content, and answers with status 200 even for a revoked token or a store that is down.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from a2a.server.routes.common import serialize_list_tasks_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import InvalidParamsError, InvalidRequestError, JSONParseError, MethodNotFoundError
from a2a.utils.proto_utils import to_stream_response
from google.protobuf.json_format import MessageToDict, ParseDict

from noeta_client.contract.a2a import plain_number
from noeta_client.contract.text import clip
from noeta_server.web.a2a.methods.handler import Handler
from noeta_server.web.a2a.sizes import check_values

STREAMED = ("SendStreamingMessage", "SubscribeToTask")

_handler = Handler()
METHODS: dict[str, Callable[..., Any]] = {
    "SendMessage": _handler.on_message_send,
    "SendStreamingMessage": _handler.on_message_send_stream,
    "GetTask": _handler.on_get_task,
    "ListTasks": _handler.on_list_tasks,
    "CancelTask": _handler.on_cancel_task,
    "SubscribeToTask": _handler.on_subscribe_to_task,
    "GetExtendedAgentCard": _handler.on_get_extended_agent_card,
    "CreateTaskPushNotificationConfig": _handler.on_create_task_push_notification_config,
    "GetTaskPushNotificationConfig": _handler.on_get_task_push_notification_config,
    "ListTaskPushNotificationConfigs": _handler.on_list_task_push_notification_configs,
    "DeleteTaskPushNotificationConfig": _handler.on_delete_task_push_notification_config,
}


class Envelope(msgspec.Struct):
    jsonrpc: Literal["2.0"]
    method: str
    # Every event of a stream repeats the id, so it must be short.
    id: Annotated[str, msgspec.Meta(max_length=256)] | int | None = None
    params: Any = {}


def read_envelope(body: bytes) -> Envelope:
    try:
        value = msgspec.json.decode(body)
    except (ValueError, RecursionError) as error:
        raise JSONParseError(f"The body is not JSON: {error}") from None
    try:
        return msgspec.convert(value, Envelope)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(
            f"The body is not one JSON-RPC 2.0 request: {clip(str(error), 200)}"
        ) from None


def read_params(envelope: Envelope) -> Any:
    if envelope.method not in METHODS:
        known = ", ".join(METHODS)
        raise MethodNotFoundError(f"A2A 1.0 has no method {clip(envelope.method, 40)!r}; use {known}")
    kind = JsonRpcDispatcher.METHOD_TO_MODEL[envelope.method]
    # As Python objects, the parameters take many times their size, and a stream would keep them.
    params, envelope.params = envelope.params, None
    if not isinstance(params, dict):
        raise InvalidParamsError("The params must be an object")
    check_values(params)
    try:
        return ParseDict(params, kind(), ignore_unknown_fields=True)
    except Exception as error:
        # Besides ParseError, protobuf lets out whatever a value of the wrong type causes.
        raise InvalidParamsError(f"Cannot read the params: {clip(str(error), 300)}") from None


def write_result(envelope: Envelope, params: Any, result: Any) -> bytes:
    """`result` is what the method returned, or one update of its stream."""
    if envelope.method == "ListTasks":
        fields = serialize_list_tasks_response(result, params.include_artifacts)
    elif envelope.method == "SendMessage":
        fields = MessageToDict(a2a.SendMessageResponse(task=result))
    else:
        fields = MessageToDict(to_stream_response(result) if envelope.method in STREAMED else result)
    return msgspec.json.encode({"jsonrpc": "2.0", "id": envelope.id, "result": _with_integers(fields)})


def _with_integers(value: Any) -> Any:
    """Protobuf writes a data part's 5 as 5.0, which strict readers refuse where they expect an integer."""
    if isinstance(value, dict):
        return {key: _with_integers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_integers(each) for each in value]
    return plain_number(value) if isinstance(value, float) else value
