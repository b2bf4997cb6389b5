"""Pydantic AI's model requests as Noeta's model calls."""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_ai import RunContext
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
)
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from noeta_client import v1 as pb
from noeta_server.frameworks.models import AdaptedModel, fault_of
from noeta_server.frameworks.notes import Notes
from noeta_server.frameworks.pydantic_ai.messages import newest_results, shown, with_notes
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.sdk.framework import Turn
from noeta_server.sdk.model import ModelError, ReplyStream

_T = TypeVar("_T")
_Arguments = tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]
_RESPONSE, _USAGE = TypeAdapter(ModelResponse), TypeAdapter(RequestUsage)
_CHARS_PER_TOKEN = 4
# A file's size says little about its tokens.
_FILE_CHARS = 6_000


def first_choice(model: Model) -> Model:
    """The model that is asked first, without its wrappers."""
    while isinstance(model, WrapperModel | FallbackModel):
        model = model.wrapped if isinstance(model, WrapperModel) else model.models[0]
    return model


async def provider_step(
    turn: Turn, name: str, lane: str, form: TypeAdapter[_T], work: Callable[[], Awaitable[_T]]
) -> _T:
    """Record a request that is safe to repeat. If its server is down, the task parks."""

    async def attempt() -> str:
        try:
            return form.dump_json(await work()).decode()
        except Exception as error:
            if (fault := fault_of(error)).fault == "transient":
                raise fault from error
            raise

    return form.validate_json(await turn.step(name, attempt, lane))


class RecordedModel(WrapperModel):
    """`has_fallback` tells whether a capability has another model to try, should this request fail."""

    def __init__(
        self, wrapped: Model, turn: Turn, notes: Notes, lane: str, has_fallback: Callable[[], bool]
    ) -> None:
        super().__init__(wrapped)
        self._turn, self._notes, self._lane, self._has_fallback = turn, notes, lane, has_fallback

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        arguments = with_notes(messages, self._notes), model_settings, model_request_parameters
        call = _Call(self.wrapped, arguments, self._has_fallback())
        return _RESPONSE.validate_json(await self._turn.model(call, self._lane, newest_results(messages)))

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """The agent's own listeners hear of a reply once it is recorded, so a replay tells them the same."""
        response = await self.request(messages, model_settings, model_request_parameters)
        _, prepared = first_choice(self).prepare_request(model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=prepared, replay_events=True)

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        def count() -> Awaitable[RequestUsage]:
            return self.wrapped.count_tokens(messages, model_settings, model_request_parameters)

        return await provider_step(self._turn, "count_tokens", self._lane, _USAGE, count)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        def compact() -> Awaitable[ModelResponse]:
            return self.wrapped.compact_messages(request_context, instructions=instructions)

        return await provider_step(self._turn, "compact_messages", self._lane, _RESPONSE, compact)


class _Call(AdaptedModel):
    def __init__(self, model: Model, arguments: _Arguments, has_fallback: bool) -> None:
        first = first_choice(model)
        super().__init__(first.system, first.model_name, first.base_url or "")
        self._model, self._arguments, self._has_fallback = model, arguments, has_fallback

    def input_tokens(self) -> int:
        messages, _, parameters = self._arguments
        chars = sum(len(str(tool.parameters_json_schema)) for tool in parameters.function_tools)
        chars += len(getattr(messages[-1], "instructions", None) or "")
        for part in (part for message in messages for part in message.parts):
            content = getattr(part, "content", None) or getattr(part, "args", None) or ""
            for item in content if isinstance(content, list) else [content]:
                chars += _FILE_CHARS if hasattr(item, "media_type") else len(str(item))
        return chars // _CHARS_PER_TOKEN

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        try:
            return await super().complete(request, stream)
        except ModelError as error:
            cause = error.__cause__
            if self._has_fallback:
                raise ModelError(str(error)) from cause
            if isinstance(cause, FallbackExceptionGroup):
                # It is worth waiting if any one of the models may come back.
                faults = [fault_of(each) for each in cause.exceptions]
                raise next((each for each in faults if each.fault == "transient"), faults[-1]) from cause
            raise

    async def ask(self, stream: ReplyStream) -> tuple[pb.ModelResponse, str]:
        replies: list[tuple[Model, ModelResponse]] = []
        response = await _watched(self._model, stream, replies).request(*self._arguments)
        # A FallbackModel may have rejected replies, which were paid for too.
        usage = sum((each.usage for _, each in replies[:-1]), response.usage)
        if replies:
            last = first_choice(replies[-1][0])
            self._provider, self._id, self._url = last.system, last.model_name, last.base_url or ""
        return shown(response, usage), _RESPONSE.dump_json(response).decode()


def _watched(model: Model, stream: ReplyStream, replies: list[tuple[Model, ModelResponse]]) -> Model:
    """Only the innermost models stream, so what is around them acts as it does under `Agent.run`."""
    if isinstance(model, FallbackModel):
        model = copy.copy(model)
        model.models = [_watched(each, stream, replies) for each in model.models]
    elif isinstance(model, WrapperModel):
        inner = _watched(model.wrapped, stream, replies)
        model = copy.copy(model)
        model.wrapped = inner
    else:
        model = _Watched(model, stream, replies)
    return model


class _Watched(WrapperModel):
    def __init__(
        self, wrapped: Model, stream: ReplyStream, replies: list[tuple[Model, ModelResponse]]
    ) -> None:
        super().__init__(wrapped)
        self._stream, self._replies = stream, replies

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        model, arguments = self.wrapped, (messages, model_settings, model_request_parameters)
        if type(model).request_stream is Model.request_stream or (
            isinstance(model, FunctionModel) and model.stream_function is None
        ):
            response = await model.request(*arguments)
        else:
            response = await self._streamed(arguments)
        self._replies.append((model, response))
        return response

    async def _streamed(self, arguments: _Arguments) -> ModelResponse:
        write = self._stream.write
        async with self.wrapped.request_stream(*arguments) as events:
            async for event in events:
                if isinstance(event, PartDeltaEvent):
                    if isinstance(delta := event.delta, TextPartDelta):
                        write(delta.content_delta)
                    elif isinstance(delta, ThinkingPartDelta) and delta.content_delta:
                        write(delta.content_delta, thinking=True)
                elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart | ThinkingPart):
                    write(event.part.content, thinking=isinstance(event.part, ThinkingPart))
        return events.get()
