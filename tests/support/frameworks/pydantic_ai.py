"""The shared agent, written with Pydantic AI."""

from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.providers import KEY


def model(url, name="test"):
    client = AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0)
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))


def build(url, tools, output_type=None):
    return Agent(model(url), tools=tools, output_type=output_type or str)
