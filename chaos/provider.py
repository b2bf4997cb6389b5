"""A mock of the Chat Completions API that follows the agents' scripts. A request's model names its agent."""

from chaos.app import next_reply
from tests.support.providers import Call, MockProvider


def _respond(received) -> list[Call] | str:
    body = received.body
    said = [message["content"] for message in body["messages"] if message["role"] == "user"]
    replies = sum(message["role"] == "assistant" for message in body["messages"])
    # The adapter joins messages that follow one another, so the job's name is only the first word.
    reply = next_reply(body["model"], said[0].split()[0], replies)
    if isinstance(reply, str):
        return reply
    return [Call(block.tool_use.name, block.tool_use.input_json) for block in reply]


def provider() -> MockProvider:
    return MockProvider(_respond)
