"""The suite's agent, written with the OpenAI Agents SDK."""

import agents
import openai

from tests.support.providers import KEY

# It would export to OpenAI.
agents.set_trace_processors([])


def model_at(url, kind=agents.OpenAIChatCompletionsModel):
    return kind("test", openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0))


def build(url, tools, output_type=None):
    tools = [agents.function_tool(each) for each in tools]
    return agents.Agent("desk", model=model_at(url), tools=tools, output_type=output_type)
