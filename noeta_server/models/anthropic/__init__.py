"""Anthropic's Messages API."""

from typing import Literal, Unpack

from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.anthropic.reply import MessagesDecoder
from noeta_server.models.anthropic.request import encode_request
from noeta_server.models.encoding import Json
from noeta_server.models.remote import Options, RemoteModel
from noeta_server.models.routes import ANTHROPIC
from noeta_server.sdk.model import ReplyStream

_MAX_TOKENS = 32_000
_MIN_BUDGET = 1024


class AnthropicModel(RemoteModel):
    """`thinking` is a mode or a budget in tokens; None leaves it to the model.

    A signature is valid on every cloud, so thinking belongs to one family on all routes.
    """

    provider, sdk, path = "anthropic", ANTHROPIC, "/v1/messages"

    def __init__(
        self,
        id: str,
        *,
        thinking: Literal["adaptive", "between_tools", "disabled"] | int | None = None,
        cache_ttl: Literal["5m", "1h"] | None = "5m",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(id, **options)
        if cache_ttl not in ("5m", "1h", None):
            raise ValueError(f'cache_ttl must be "5m", "1h" or None, not {cache_ttl!r}')
        self._thinking, self._cache_ttl = _thinking_config(thinking), cache_ttl

    def default_window(self) -> int:
        # The older Claude models are all listed, so one that is not is a new one.
        return 1_000_000 if "claude" in self.id else 200_000

    def encode(self, request: ModelRequest) -> Json:
        body = encode_request(request, self.provider, self._cache_ttl)
        limit = request.max_tokens or self.max_tokens or _MAX_TOKENS
        if self._thinking:
            body["thinking"] = self._thinking
            # The limit includes the budget, and must be above it.
            if limit <= (budget := self._thinking.get("budget_tokens", 0)):
                limit += budget
        return {"model": self.id, "max_tokens": limit, "stream": True, **body}

    def decoder(self, request: ModelRequest, stream: ReplyStream) -> MessagesDecoder:
        decoder = MessagesDecoder(request, stream, self.provider)
        if self._cache_ttl == "1h":
            decoder.response.cache_ttl = 3600
        return decoder


def _thinking_config(thinking: str | int | None) -> Json:
    if thinking is None:
        return {}
    if thinking == "adaptive":
        return {"type": "adaptive", "display": "summarized"}
    if thinking in ("between_tools", "disabled"):
        return {"type": thinking}
    if isinstance(thinking, int) and thinking >= _MIN_BUDGET:
        return {"type": "enabled", "budget_tokens": thinking}
    raise ValueError(
        f'thinking must be "adaptive", "between_tools", "disabled" or at least {_MIN_BUDGET} tokens, '
        f"not {thinking!r}"
    )
