"""Models: the providers' adapters, and a scripted one that needs no key."""

from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.anthropic import AnthropicModel
from noeta_server.models.chat import OpenAIChatModel
from noeta_server.models.names import resolve_model
from noeta_server.models.responses import OpenAIModel
from noeta_server.models.scripted import ScriptedModel, call
from noeta_server.sdk.model import Model, ModelError, ReplyStream

__all__ = [
    "AnthropicModel",
    "Model",
    "ModelError",
    "ModelRequest",
    "OpenAIChatModel",
    "OpenAIModel",
    "ReplyStream",
    "ScriptedModel",
    "call",
    "resolve_model",
]
