"""Gathering a streamed reply into a message."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.text import checked_json, clean, to_json
from noeta_client.contract.usage import input_tokens, tokens_in
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.tokens import estimate_missing_usage
from noeta_server.models.encoding import Json, wire_name
from noeta_server.sdk.model import ModelError, ReplyStream

# Protobuf raises ValueError for a count out of range, and for text that UTF-8 cannot hold.
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


def _malformed(error: Exception) -> ModelError:
    """Not worth a retry: the server would send the same shape again, and charge for it again."""
    return ModelError(f"the stream held a malformed event ({type(error).__name__}: {error})")


class Pieces:
    """Text that arrives in pieces, which may split a surrogate pair. With a stream, it is shown live."""

    def __init__(self, stream: ReplyStream | None = None, *, thinking: bool = False) -> None:
        self._stream, self._thinking = stream, thinking
        self._pieces: list[str] = []
        self._half = ""

    def __bool__(self) -> bool:
        return bool(self._pieces or self._half)

    def add(self, piece: str | None) -> None:
        if type(piece) is str and piece and piece.isascii() and not self._half:
            # Most pieces need none of the care below.
            self._pieces.append(piece)
            if self._stream is not None:
                self._stream.write(piece, thinking=self._thinking)
            return
        text, self._half = self._half + (piece or ""), ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        self._keep(text)

    def whole(self) -> str:
        self._keep(self._half)
        self._half, text = "", "".join(self._pieces)
        return text

    def _keep(self, text: str) -> None:
        if text:
            self._pieces.append(text := clean(text))
            if self._stream is not None:
                self._stream.write(text, thinking=self._thinking)


class Decoder(ABC):
    """Takes one stream's events, and then gives the reply."""

    def __init__(self, request: ModelRequest, stream: ReplyStream, family: str) -> None:
        self.stream, self.family = stream, family
        self.response = pb.ModelResponse()
        self.response.message.role = pb.ROLE_ASSISTANT
        self._request, self._tools = request, request.tools

    def take(self, events: Iterable[Any]) -> bool:
        """Return whether the events brought some of the reply, which a keep-alive does not."""
        brought, read = False, self.read
        for event in events:
            try:
                brought |= read(event)
            except _WRONG_SHAPE as error:
                raise _malformed(error) from None
        return brought

    def reply(self) -> pb.ModelResponse:
        """Some of what the events held is first looked at here."""
        try:
            response = self.finish()
        except _WRONG_SHAPE as error:
            raise _malformed(error) from None
        estimate_missing_usage(self._request, response)
        return response

    def done(self) -> None:  # noqa: B027
        """Called after the last event if the server ended the stream with `data: [DONE]`."""

    @abstractmethod
    def read(self, event: Json) -> bool: ...

    @abstractmethod
    def finish(self) -> pb.ModelResponse:
        """Raises ModelError unless the stream reached its proper end."""

    def add_block(self, extras: Json | None = None) -> pb.Block:
        block = self.response.message.content.add()
        if extras:
            block.extras.family, block.extras.data_json = self.family, checked_json(to_json(extras))
        return block

    def add_call(self, id: str | None, name: str | None, arguments: str, extras: Json | None = None) -> None:
        use = self.add_block(extras).tool_use
        use.id, use.input_json = clean(id or ""), clean(arguments)
        use.name = next((t.name for t in self._tools if wire_name(t.name) == name), clean(name or ""))

    def stop(self, reason: pb.StopReason.ValueType, detail: str = "") -> pb.ModelResponse:
        """A finished reply that holds calls stopped for them, whatever the server says."""
        response = self.response
        if reason == pb.STOP_REASON_END_TURN and any(
            b.HasField("tool_use") for b in response.message.content
        ):
            reason = pb.STOP_REASON_TOOL_USE
        response.stop_reason, response.stop_detail = reason, clean(detail)
        return response

    def count_openai_usage(self, usage: Json, input: str, output: str) -> None:
        """OpenAI's input count includes what was read from the cache and written to it."""
        counts = self.response.usage
        details = usage.get(f"{input}_details") or {}
        counts.cache_read = details.get("cached_tokens") or 0
        counts.cache_write = details.get("cache_write_tokens") or 0
        counts.uncached = max((usage.get(input) or 0) - counts.cache_read - counts.cache_write, 0)
        counts.output = usage.get(output) or 0
        counts.reasoning = (usage.get(f"{output}_details") or {}).get("reasoning_tokens") or 0
        if counts.reasoning > counts.output:
            # This server counts reasoning beside the output, not within it.
            counts.output += counts.reasoning
        self.count_hidden_tokens(usage.get("total_tokens"))

    def count_hidden_tokens(self, total: int | None) -> None:
        """Some servers charge for reasoning that shows only as a total above the sum of the parts."""
        counts = self.response.usage
        if (hidden := (total or 0) - tokens_in(counts)) <= 0:
            return
        if input_tokens(counts):
            counts.output += hidden
            counts.reasoning = max(counts.reasoning, hidden)
        else:
            counts.uncached = hidden
