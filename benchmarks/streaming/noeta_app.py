"""The streaming workload as an agent for each API."""

from benchmarks.streaming import workload
from benchmarks.streaming.workload import MODELS
from noeta_server import Agent, tool

work = tool(workload.work)
chat = Agent("chat", model=f"openai-chat:{MODELS['chat']}", tools=[work])
responses = Agent("responses", model=f"openai:{MODELS['responses']}", tools=[work])
anthropic = Agent("anthropic", model=f"anthropic:{MODELS['anthropic']}", tools=[work])
