"""From a name such as "anthropic:claude-sonnet-5-6" to a model."""

import functools

from noeta_server.models.anthropic import AnthropicModel
from noeta_server.models.base import Model
from noeta_server.models.chat import OpenAIChatModel
from noeta_server.models.responses import OpenAIModel

_ADAPTERS = {adapter.provider: adapter for adapter in (AnthropicModel, OpenAIModel, OpenAIChatModel)}


@functools.lru_cache(maxsize=256)
def resolve_model(name: str) -> Model:
    """The model with its default options. Nothing is imported or contacted until it is called."""
    provider, _, id = name.strip().partition(":")
    adapter = _ADAPTERS.get(provider.lower())
    if adapter is None or not id.strip():
        raise ValueError(f"unknown model {name!r}: write anthropic:ID, openai:ID or openai-chat:ID")
    return adapter(id.strip())
