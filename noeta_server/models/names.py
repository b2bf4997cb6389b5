"""From a name such as "anthropic:claude-sonnet-5-6" to a model."""

import functools
from collections.abc import Callable

from noeta_server.kernel.task.config import split_model
from noeta_server.models.anthropic import AnthropicModel
from noeta_server.models.chat import OpenAIChatModel
from noeta_server.models.responses import OpenAIModel
from noeta_server.sdk.model import Model

_ADAPTERS = {adapter.provider: adapter for adapter in (AnthropicModel, OpenAIModel, OpenAIChatModel)}
_CLOUDS: dict[str, Callable[[str], Model]] = {
    "bedrock": functools.partial(AnthropicModel, cloud="bedrock"),
    "vertex": functools.partial(AnthropicModel, cloud="vertex"),
    "azure": functools.partial(OpenAIModel, cloud="azure"),
}


@functools.lru_cache(maxsize=256)
def resolve_model(name: str) -> Model:
    """The model with its default options. Nothing is imported or contacted until it is called."""
    provider, id = split_model(name)
    return (_CLOUDS.get(provider) or _ADAPTERS[provider])(id)
