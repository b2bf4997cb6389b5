import os

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from tests.support.providers import KEY

# LangSmith reads this name before its others.
os.environ["LANGSMITH_TRACING_V2"] = "false"


def chat_model(url, **options):
    return ChatOpenAI(model="test", base_url=url, api_key=KEY, max_retries=0, **options)


def build(url, tools, output_type=None):
    return create_agent(chat_model(url), tools, response_format=output_type)


async def reply(client, task_id, text):
    [request] = (await client.wait(task_id)).pending
    await client.answer(task_id, request.request_id, data={"answers": {"resume": {"other": text}}})
