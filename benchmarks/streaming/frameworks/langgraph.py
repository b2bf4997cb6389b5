"""LangChain's `create_agent`, a LangGraph graph, streamed in its `messages` mode with no checkpointer."""

from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI

from benchmarks.streaming.workload import MODELS, work


def build(tool: Callable[[], Any] = work, **options: Any) -> Any:
    model = ChatOpenAI(model=MODELS["chat"], stream_usage=True, use_responses_api=False)
    return create_agent(model, [tool], name="langgraph", **options)


async def stream(agent: Any, opening: str) -> list[str]:
    chunks = agent.astream({"messages": [{"role": "user", "content": opening}]}, stream_mode="messages")
    return [chunk.content async for chunk, _ in chunks if isinstance(chunk, AIMessageChunk) and chunk.content]
