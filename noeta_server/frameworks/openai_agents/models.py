"""The SDK's model calls, made through the turn."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse
from agents.items import TResponseStreamEvent
from openai.types.responses import Response, ResponseCompletedEvent

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json
from noeta_server.frameworks.models import AdaptedModel
from noeta_server.frameworks.openai_agents import internals, items
from noeta_server.frameworks.openai_agents.scope import current
from noeta_server.models.faults import ended_early, provider_error
from noeta_server.sdk.model import ReplyStream

_PARAMETERS = (
    "system_instructions",
    "input",
    "model_settings",
    "tools",
    "output_schema",
    "handoffs",
    "tracing",
)
_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


def name_of(model: Model | str) -> tuple[str, str]:
    """The provider and the id."""
    if isinstance(model, DurableModel):
        return name_of(model.inner)
    if isinstance(model, str):
        name = model.removeprefix("litellm/").removeprefix("any-llm/")
    elif not isinstance(name := getattr(model, "model", None), str):  # type: ignore[assignment]
        return "", type(model).__name__
    elif any(base.__module__.startswith("agents.models.openai") for base in type(model).__mro__):
        return "openai", name
    provider, slash, id = name.partition("/")
    return (provider, id) if slash else ("openai", name)


class DurableProvider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self.inner: ModelProvider = inner.inner if isinstance(inner, DurableProvider) else inner

    def get_model(self, model_name: str | None) -> Model:
        return DurableModel(self.inner.get_model(model_name))


def durable_model(model: Model | str | None) -> Model | str | None:
    """A name is left for `DurableProvider`, since the SDK chooses default settings by it."""
    return DurableModel(model) if isinstance(model, Model) and not isinstance(model, DurableModel) else model


class DurableModel(internals.WrappedModel):
    async def get_response(self, *args: Any, **request: Any) -> ModelResponse:
        return items.model_response(await self._reply(args, request))

    async def stream_response(self, *args: Any, **request: Any) -> AsyncIterator[TResponseStreamEvent]:
        """A replay has no pieces to give, so no run is given any."""
        reply = await self._reply(args, request)
        response = Response.construct(id=reply["id"], output=reply["output"], usage=reply["usage"])
        yield ResponseCompletedEvent.construct(
            type="response.completed", response=response, sequence_number=0
        )

    async def _reply(self, args: tuple[Any, ...], request: dict[str, Any]) -> dict[str, Any]:
        scope, request = current.get(), dict(zip(_PARAMETERS, args, strict=False)) | request
        handled = items.newest_results(request["input"])
        request["input"] = items.with_notes(request["input"], scope.runs.notes)
        reply: dict[str, Any] = from_json(
            await scope.turn.model(_Request(self.inner, request), scope.lane, handled)
        )
        return reply


class _Request(AdaptedModel):
    def __init__(self, model: Model, request: dict[str, Any]) -> None:
        super().__init__(*name_of(model), internals.url_of(model))
        self._model, self._request = model, request

    def input_tokens(self) -> int:
        request = self._request
        schemas = [getattr(tool, "params_json_schema", "") for tool in request["tools"]]
        return items.tokens_in([request["system_instructions"], request["input"], schemas])

    async def ask(self, stream: ReplyStream) -> tuple[pb.ModelResponse, str]:
        # Noeta does the retrying, so that each try is recorded and a long wait holds no runner.
        with internals.provider_managed_retries_disabled(True):
            try:
                reply = items.reply_of(await self._streamed(stream))
            except NotImplementedError:
                reply = items.reply_of(await self._model.get_response(**self._request))
            except ModelBehaviorError as error:
                if "before receiving a finish_reason" in str(error):
                    raise ended_early() from error
                raise
        return items.shown(reply), to_json(reply)

    async def _streamed(self, stream: ReplyStream) -> Response:
        request, response, done = self._request, None, []
        # Unasked, a server other than OpenAI's reports no usage in a stream.
        if (settings := request["model_settings"]).include_usage is None:
            request = request | {"model_settings": dataclasses.replace(settings, include_usage=True)}
        events: Any = self._model.stream_response(**request)
        async with aclosing(events):
            async for event in events:
                if (kind := event.type) == "response.output_text.delta":
                    stream.write(event.delta)
                elif kind in _THINKING:
                    stream.write(event.delta, thinking=True)
                elif kind == "response.output_item.done":
                    done.append(event.item)
                elif kind == "response.completed":
                    response = event.response
                elif kind == "response.failed":
                    raise provider_error({"error": event.response.error and event.response.error.to_dict()})
                elif kind == "error":
                    raise provider_error(event.to_dict())
                elif kind == "response.incomplete":
                    raise ModelBehaviorError(f"the reply is incomplete: {event.response.incomplete_details}")
        if not isinstance(response, Response):
            raise ended_early()
        response.output = response.output or done
        return response
