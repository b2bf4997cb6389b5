"""The vendors' SDKs as their documentation uses them, in a loop written by hand. They store nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.streaming.driver import Load, Subject, drive
from benchmarks.streaming.workload import MODELS, OPENING, RESULT, check
from tests.support.servers.launching import Servers

_SCHEMA = {"type": "object", "properties": {}}

# Each of these makes one call, adds its reply and the tools' results to `history`, and returns the text.


async def _chat(client: Any, history: list[Any]) -> str:
    tools = [{"type": "function", "function": {"name": "work", "parameters": _SCHEMA}}]
    pieces, ids = [], []
    async for chunk in await client.chat.completions.create(
        model=MODELS["chat"], messages=history, tools=tools, stream=True
    ):
        for choice in chunk.choices:
            pieces.append(choice.delta.content or "")
            ids += [call.id for call in choice.delta.tool_calls or ()]
    text, function = "".join(pieces), {"name": "work", "arguments": "{}"}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    history.append({"role": "assistant", "content": text, "tool_calls": calls})
    history += [{"role": "tool", "tool_call_id": id, "content": RESULT} for id in ids]
    return text


async def _responses(client: Any, history: list[Any]) -> str:
    tools = [{"type": "function", "name": "work", "parameters": _SCHEMA}]
    pieces = []
    async for event in await client.responses.create(
        model=MODELS["responses"], input=history, tools=tools, stream=True
    ):
        if event.type == "response.output_text.delta":
            pieces.append(event.delta)
        elif event.type == "response.completed":
            history += event.response.output
            ids = [item.call_id for item in event.response.output if item.type == "function_call"]
            history += [{"type": "function_call_output", "call_id": id, "output": RESULT} for id in ids]
    return "".join(pieces)


async def _anthropic(client: Any, history: list[Any]) -> str:
    tools = [{"name": "work", "input_schema": _SCHEMA}]
    pieces, uses = [], []
    async for event in await client.messages.create(
        model=MODELS["anthropic"], max_tokens=1024, messages=history, tools=tools, stream=True
    ):
        if event.type == "content_block_delta":
            pieces.append(event.delta.text)
        elif event.type == "content_block_start" and event.content_block.type == "tool_use":
            uses.append(event.content_block)
    text = "".join(pieces)
    results = [{"type": "tool_result", "tool_use_id": use.id, "content": RESULT} for use in uses]
    history.append({"role": "assistant", "content": [{"type": "text", "text": text}, *uses]})
    history.append({"role": "user", "content": results})
    return text


@asynccontextmanager
async def sdk(servers: Servers, load: Load) -> AsyncIterator[Subject]:
    client: Any
    if load.api == "anthropic":
        import anthropic

        client = anthropic.AsyncAnthropic()
    else:
        import openai

        client = openai.AsyncOpenAI()
    call = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[load.api]

    async def converse() -> None:
        history = [{"role": "user", "content": OPENING}]
        check([await call(client, history) for _ in range(load.rounds + 1)], load.rounds + 1)

    async with client:
        yield Subject(converse)


if __name__ == "__main__":
    drive(sdk)
