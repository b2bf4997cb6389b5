"""The Chat Completions API, which gateways and self-hosted servers speak."""

from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.chat.reply import ChatDecoder
from noeta_server.models.chat.request import encode_request
from noeta_server.models.encoding import Json
from noeta_server.models.remote import OPENAI, RemoteModel
from noeta_server.sdk.model import ReplyStream


class OpenAIChatModel(RemoteModel):
    """Many providers share this API, so what a model attaches to a reply goes back to that model alone."""

    provider, sdk, path = "openai-chat", OPENAI, "/chat/completions"
    custom_url_needs_key = False

    def default_window(self) -> int:
        return 128_000

    def encode(self, request: ModelRequest) -> Json:
        body: Json = {"model": self.id, "stream": True, "stream_options": {"include_usage": True}}
        if limit := request.max_tokens or self.max_tokens:
            body["max_completion_tokens"] = limit
        if request.effort:
            body["reasoning_effort"] = request.effort
        return body | encode_request(request, self.name)

    def decoder(self, request: ModelRequest, stream: ReplyStream) -> ChatDecoder:
        return ChatDecoder(request, stream, self.name)
