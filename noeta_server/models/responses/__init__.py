"""OpenAI's Responses API."""

from typing import Literal, Unpack

from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.encoding import Json
from noeta_server.models.remote import Options, RemoteModel
from noeta_server.models.responses.reply import ResponsesDecoder
from noeta_server.models.responses.request import encode_request
from noeta_server.models.routes import OPENAI
from noeta_server.sdk.model import ReplyStream

_MIN_OUTPUT_TOKENS = 16


class OpenAIModel(RemoteModel):
    """`thinking` asks for a summary of the reasoning, which not every account or model is given."""

    provider, sdk, path = "openai", OPENAI, "/responses"

    def __init__(
        self,
        id: str,
        *,
        thinking: Literal["auto", "concise", "detailed"] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(id, **options)
        if thinking not in ("auto", "concise", "detailed", None):
            raise ValueError(f'thinking must be "auto", "concise", "detailed" or None, not {thinking!r}')
        self._summary = thinking
        # Azure and OpenAI cannot decrypt each other's reasoning.
        self._family = self.route.cloud or self.provider

    def default_window(self) -> int:
        return 272_000 if self.id.startswith(("gpt-5", "gpt-6")) else 128_000

    def encode(self, request: ModelRequest) -> Json:
        # The task's log is the record, so the provider is asked to keep nothing.
        body = {"model": self.id, "stream": True, "store": False, **encode_request(request, self._family)}
        if limit := request.max_tokens or self.max_tokens:
            body["max_output_tokens"] = max(limit, _MIN_OUTPUT_TOKENS)
        reasoning = {"effort": request.effort, "summary": self._summary}
        if any(reasoning.values()):
            body["reasoning"] = {key: value for key, value in reasoning.items() if value}
        return body

    def decoder(self, request: ModelRequest, stream: ReplyStream) -> ResponsesDecoder:
        return ResponsesDecoder(request, stream, self._family)
