"""Pydantic AI, which gives each piece to an event stream handler."""

from collections.abc import AsyncIterable, Callable
from typing import Any

from pydantic_ai import Agent, AgentStreamEvent, RunContext
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from benchmarks.streaming.workload import MODELS, work


def build(tool: Callable[[], Any] = work, **options: Any) -> Agent[Any]:
    return Agent(f"openai-chat:{MODELS['chat']}", name="pydantic-ai", tools=[tool], **options)


async def collect(ctx: RunContext[list[str]], events: AsyncIterable[AgentStreamEvent]) -> None:
    async for event in events:
        if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
            ctx.deps.append(event.delta.content_delta)
        elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
            ctx.deps.append(event.part.content)


async def stream(agent: Agent[Any], opening: str) -> list[str]:
    pieces: list[str] = []
    await agent.run(opening, deps=pieces, event_stream_handler=collect)
    return pieces
