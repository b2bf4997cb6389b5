"""The Chat Completions API, which gateways and self-hosted servers speak."""

import re
from functools import cached_property

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.chat import ollama
from noeta_server.models.chat.dialect import Dialect, Rule
from noeta_server.models.chat.reply import ChatDecoder
from noeta_server.models.chat.request import encode_request
from noeta_server.models.encoding import Json
from noeta_server.models.faults import BadRequest
from noeta_server.models.remote import RemoteModel
from noeta_server.models.routes import OPENAI
from noeta_server.sdk.model import ModelError, ReplyStream

# OpenAI's reasoning models refuse max_tokens.
_OPENAI_MODEL = re.compile(r"(gpt-|o)\d")


class OpenAIChatModel(RemoteModel):
    """Many providers share this API, so what a model attaches to a reply goes back to that model alone."""

    provider, sdk, path = "openai-chat", OPENAI, "/chat/completions"
    custom_url_needs_key = False

    def default_window(self) -> int:
        return 128_000

    @cached_property
    def _dialect(self) -> Dialect:
        return Dialect(frozenset([Rule.COMPLETION_TOKENS] if _OPENAI_MODEL.match(self.id) else []))

    def encode(self, request: ModelRequest) -> Json:
        return self._encode(request, self._dialect)

    def _encode(self, request: ModelRequest, dialect: Dialect) -> Json:
        body: Json = {"model": self.id, "stream": True}
        if "stream_options" not in dialect.omitted:
            body["stream_options"] = {"include_usage": True}
        if limit := request.max_tokens or self.max_tokens:
            body["max_completion_tokens" if Rule.COMPLETION_TOKENS in dialect.rules else "max_tokens"] = limit
        if request.effort:
            body["reasoning_effort"] = request.effort
        return body | encode_request(request, self.name, dialect)

    def decoder(self, request: ModelRequest, stream: ReplyStream) -> ChatDecoder:
        return ChatDecoder(request, stream, self.name)

    async def exchange(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        """A request that is refused for its form costs nothing, so it is sent again within the same try."""
        dialect, body = self._dialect, self.encode(request)
        unexplained: BadRequest | None = None
        while True:
            decoder = self.decoder(request, stream)
            try:
                response = await self.send(body, decoder)
                break
            except BadRequest as refusal:
                if refusal.fault != "fatal" or decoder.has_begun:
                    raise
                if not (adapted := dialect.after_refusal(str(refusal), body)):
                    # Later refusals may only be about the missing extras, so this one is the one to report.
                    adapted, unexplained = dialect.without_extras(), unexplained or refusal
                dialect, refused, body = adapted, body, self._encode(request, adapted)
                if body == refused:
                    raise (unexplained or refusal) from None
        # Only a dialect that the server has accepted is remembered.
        if dialect != self._dialect:
            self._dialect = self._dialect.joined(dialect)
        if decoder.fingerprint == ollama.FINGERPRINT:
            await self._fit_ollama(request, response)
        return response

    async def _fit_ollama(self, request: ModelRequest, response: pb.ModelResponse) -> None:
        call = await self.route.prepare("", {})
        if window := await ollama.loaded_window(call.client, call.headers, self.id):
            self.context_window = min(window, self._options.get("context_window") or window)
        if not response.usage.estimated:
            try:
                ollama.check_nothing_was_cut(self.name, request, response.usage, window)
            except ModelError as error:
                raise self.charged(error, response) from None
