"""From a JSON-RPC body to the handler's method, through the SDK's dispatcher."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

import msgspec
from a2a.server.context import ServerCallContext
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.errors import InvalidParamsError, InvalidRequestError, JSONParseError, MethodNotFoundError
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message

from noeta_client.contract.text import clip
from noeta_server.web.a2a.sizes import check_values

STREAMED = ("SendStreamingMessage", "SubscribeToTask")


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
    kind = JsonRpcDispatcher.METHOD_TO_MODEL.get(envelope.method)
    if kind is None:
        known = ", ".join(JsonRpcDispatcher.METHOD_TO_MODEL)
        raise MethodNotFoundError(f"A2A 1.0 has no method {clip(envelope.method, 40)!r}; use {known}")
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


class Dispatcher(JsonRpcDispatcher):
    """The SDK's dispatcher, without `handle_requests`.

    That method parses a body of any size on the event loop, logs a caller's mistakes with their content, and
    answers with status 200 even for a revoked token or a store that is down.
    """

    async def answer(self, envelope: Envelope, params: Message, context: ServerCallContext) -> dict[str, Any]:
        context.state["method"] = envelope.method
        result = await self._process_non_streaming_request(params, context)
        return {"jsonrpc": "2.0", "id": envelope.id, "result": result}

    async def stream(
        self, envelope: Envelope, params: Message, context: ServerCallContext
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Start the stream. A refusal that comes before its first event is raised here."""
        context.state["method"] = envelope.method
        return await self._process_streaming_request(envelope.id, params, context)
