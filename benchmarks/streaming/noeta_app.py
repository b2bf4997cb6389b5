"""The streaming workload as an agent for each API."""

from benchmarks.streaming.workload import MODELS, RESULT
from noeta_server import Agent, tool


@tool
async def work() -> str:
    """Do one piece of work."""
    return RESULT


chat = Agent("chat", model=f"openai-chat:{MODELS['chat']}", tools=[work])
responses = Agent("responses", model=f"openai:{MODELS['responses']}", tools=[work])
anthropic = Agent("anthropic", model=f"anthropic:{MODELS['anthropic']}", tools=[work])
