"""A LangChain chat model's call as one of Noeta's."""

import asyncio
import itertools
import json
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, LLMResult
from langgraph.constants import TAG_NOSTREAM

from noeta_client import v1 as pb
from noeta_server.frameworks.langgraph.run import GraphRun, current_run, digest, node_attempt
from noeta_server.frameworks.langgraph.values import Values, compact
from noeta_server.frameworks.models import AdaptedModel, usage_from
from noeta_server.sdk.framework import CallResult
from noeta_server.sdk.model import ModelError, ReplyStream

_PROVIDERS = {"google_genai": "google", "amazon_bedrock": "bedrock", "mistralai": "mistral"}
_URL_FIELDS = ("openai_api_base", "anthropic_api_url", "base_url")
_STOP_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_STOPS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), pb.STOP_REASON_MAX_TOKENS),
    **dict.fromkeys(("content_filter", "refusal", "safety"), pb.STOP_REASON_REFUSAL),
}


def identify(model: BaseChatModel, **settings: Any) -> tuple[str, str, str]:
    """Its provider, id and URL. The first two are what every integration gives for LangChain's traces."""
    about = model._get_ls_params(**settings)
    provider = about.get("ls_provider", "")
    url = next((str(found) for name in _URL_FIELDS if (found := getattr(model, name, None))), "")
    return _PROVIDERS.get(provider, provider), about.get("ls_model_name") or type(model).__name__, url


async def call_model(
    run: GraphRun, generate: Callable[..., Awaitable[Any]], call: dict[str, Any]
) -> LLMResult:
    async def one(messages: list[BaseMessage]) -> Any:
        content = digest(len(messages), [each.content for each in (*messages[:2], *messages[-1:])])
        # A node that is retried may have failed on what the model said, so it asks again.
        lane = await run.lane(f"model/{node_attempt()}", content)
        if lane not in run.replies:
            request = _Request(run, generate, call | {"messages": [messages]})
            run.replies[lane] = await run.turn.model(request, lane, _newest_results(messages))
        return Values().read(json.loads(run.replies[lane]))

    batch = call["messages"]
    replies = [await one(batch[0])] if len(batch) == 1 else await asyncio.gather(*map(one, batch))
    return LLMResult(
        generations=[
            [ChatGeneration(message=message, generation_info=info) for message, info in reply["choices"]]
            for reply in replies
        ],
        llm_output=replies[0]["output"] if replies else None,
    )


def _newest_results(messages: list[BaseMessage]) -> dict[str, CallResult]:
    newest = itertools.takewhile(lambda each: not isinstance(each, AIMessage), reversed(messages))
    return {
        each.tool_call_id: CallResult(each.text, each.status == "error")
        for each in newest
        if isinstance(each, ToolMessage)
    }


class _Request(AdaptedModel):
    def __init__(self, run: GraphRun, generate: Callable[..., Awaitable[Any]], call: dict[str, Any]) -> None:
        super().__init__(*identify(call["self"], **({"model": call["model"]} if "model" in call else {})))
        self._run, self._generate, self._call = run, generate, call

    def input_tokens(self) -> int:
        tools = len(str(self._call.get("tools") or "")) // 4
        return count_tokens_approximately(self._call["messages"][0]) + tools

    async def ask(self, stream: ReplyStream) -> tuple[pb.ModelResponse, str]:
        await self._run.saver.release()
        model, live = self._call["self"], _LiveText(stream, self._run.loop)
        # ChatOpenAI asks only OpenAI's own address for the usage of a stream, unless it is told to.
        if getattr(model, "stream_usage", False) is None:
            model = model.model_copy(update={"stream_usage": True})
        callbacks = self._call.get("callbacks")
        if isinstance(callbacks, BaseCallbackManager):
            callbacks = callbacks.copy()
            callbacks.remove_handler(self._run)
            callbacks.add_handler(live, inherit=False)
        else:
            callbacks = [*(callbacks or ()), live]
        # A model that calls another is still one call.
        token = current_run.set(None)
        try:
            result = await self._generate(**self._call | {"self": model, "callbacks": callbacks})
        except Exception as error:
            if "IncompleteStream" in type(error).__name__:
                raise ModelError(f"the reply was cut off ({error})", "transient") from error
            raise
        finally:
            current_run.reset(token)
        choices = [(each.message, each.generation_info) for each in result.generations[0]]
        data = Values().write({"choices": choices, "output": result.llm_output})
        return _response(choices[0][0], live.hidden), compact(data)


class _LiveText(BaseCallbackHandler):
    run_inline = True

    def __init__(self, stream: ReplyStream, loop: asyncio.AbstractEventLoop) -> None:
        self._stream, self._loop, self._loop_thread = stream, loop, threading.get_ident()
        self.hidden = False

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        self.hidden |= TAG_NOSTREAM in (details.get("tags") or ())

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if self.hidden:
            return
        if isinstance(token, str):
            if token:
                self._write(token, False)
            elif chunk and (thought := chunk.message.additional_kwargs.get("reasoning_content")):
                self._write(thought, True)
        elif chunk:
            for block in chunk.message.content_blocks:
                if block["type"] in ("text", "reasoning") and (text := block.get(block["type"])):
                    self._write(text, block["type"] == "reasoning")

    def _write(self, text: str, thinking: bool) -> None:
        if threading.get_ident() == self._loop_thread:
            self._stream.write(text, thinking=thinking)
        else:
            self._loop.call_soon_threadsafe(partial(self._stream.write, text, thinking=thinking))

    # A model streams if one of its handlers has these two methods.
    def tap_output_aiter(self, run_id: object, output: Any) -> Any:
        return output

    def tap_output_iter(self, run_id: object, output: Any) -> Any:
        return output


def _response(message: AIMessage, hidden: bool) -> pb.ModelResponse:
    """A hidden reply is shown without its words, since watchers are sent the text of every reply's event."""
    about = message.response_metadata
    response = pb.ModelResponse(model=about.get("model_name") or about.get("model") or "")
    response.message.role, content = pb.ROLE_ASSISTANT, response.message.content
    for block in () if hidden else message.content_blocks:
        if block["type"] == "text" and block["text"]:
            content.add(text=block["text"])
        elif block["type"] == "reasoning" and block.get("reasoning"):
            content.add(thinking=pb.Thinking(text=block["reasoning"]))
    for call in message.tool_calls:
        content.add(
            tool_use=pb.ToolUse(id=call["id"] or "", name=call["name"], input_json=compact(call["args"]))
        )
    for bad in message.invalid_tool_calls:
        use = pb.ToolUse(id=bad["id"] or "", name=bad["name"] or "", input_json=bad["args"] or "")
        content.add(tool_use=use)
    reasons = [*map(about.get, _STOP_FIELDS), (about.get("incomplete_details") or {}).get("reason")]
    usual = pb.STOP_REASON_TOOL_USE if message.tool_calls else pb.STOP_REASON_END_TURN
    response.stop_reason = _STOPS.get(str(next(filter(None, reasons), "")).lower(), usual)
    if usage := message.usage_metadata:
        inputs, outputs = usage.get("input_token_details", {}), usage.get("output_token_details", {})
        read, written = _count(inputs, "cache_read"), _count(inputs, "cache_creation")
        output, reasoning = usage["output_tokens"], _count(outputs, "reasoning")
        response.usage.CopyFrom(usage_from(usage["input_tokens"], read, written, output, reasoning))
    return response


def _count(details: Any, kind: str) -> int:
    """OpenAI's service tiers put their name first, as in `priority_cache_read`."""
    return sum(count or 0 for name, count in details.items() if name.endswith(kind))
