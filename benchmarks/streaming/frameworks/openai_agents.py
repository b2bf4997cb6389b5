"""The OpenAI Agents SDK, with `Runner.run_streamed`."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from benchmarks.streaming.workload import MODELS, work


def build() -> Agent:
    # Traces would be sent to OpenAI.
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel(MODELS["chat"], AsyncOpenAI())
    return Agent(name="openai-agents", model=model, tools=[function_tool(work)])


async def stream(agent: Agent, opening: str) -> list[str]:
    return [
        event.data.delta
        async for event in Runner.run_streamed(agent, opening).stream_events()
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    ]
