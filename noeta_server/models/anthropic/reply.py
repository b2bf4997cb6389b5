"""A reply from the Messages API's events."""

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, to_json
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.decoding import Decoder, Pieces
from noeta_server.models.encoding import Json
from noeta_server.models.faults import ended_early, unusable_stop
from noeta_server.sdk.model import ReplyStream

_FINISHED = ("end_turn", "stop_sequence", "tool_use")
_UNFINISHED = ("max_tokens", "model_context_window_exceeded", "pause_turn")
_WORTH_A_RETRY = ("schema_enforcement_failed", "server_timeout")


class MessagesDecoder(Decoder):
    def __init__(self, request: ModelRequest, stream: ReplyStream, family: str) -> None:
        super().__init__(request, stream, family)
        self._blocks: dict[int, tuple[Json, Pieces]] = {}
        self._ending: Json = {}
        self._stopped = False

    def read(self, event: Json) -> bool:
        match event["type"]:
            case "content_block_delta":
                block, pieces = self._blocks[event["index"]]
                delta = event["delta"]
                if delta["type"] == "signature_delta":
                    block["signature"] = delta["signature"]
                else:
                    pieces.add(delta.get("text") or delta.get("thinking") or delta.get("partial_json"))
            case "content_block_start":
                block = event["content_block"]
                shown = self.stream if block["type"] in ("text", "thinking") else None
                pieces = Pieces(shown, thinking=block["type"] == "thinking")
                pieces.add(block.get("text") or block.get("thinking"))
                self._blocks[event["index"]] = block, pieces
            case "message_start":
                self.response.model = clean(event["message"].get("model") or "")
                self._count(event["message"].get("usage") or {})
            case "message_delta":
                self._ending |= {key: value for key, value in event["delta"].items() if value}
                self._count(event.get("usage") or {})
            case "message_stop":
                self._stopped = True
            case _:
                return False
        return True

    def _count(self, usage: Json) -> None:
        """Counts are cumulative, and a later event may leave some out."""
        for field, count in (
            ("uncached", usage.get("input_tokens")),
            ("cache_read", usage.get("cache_read_input_tokens")),
            ("cache_write", usage.get("cache_creation_input_tokens")),
            ("output", usage.get("output_tokens")),
            ("reasoning", (usage.get("output_tokens_details") or {}).get("thinking_tokens")),
        ):
            if count is not None:
                setattr(self.response.usage, field, count)
        self.count_hidden_tokens(usage.get("total_tokens"))

    def finish(self) -> pb.ModelResponse:
        reason = self._ending.get("stop_reason")
        if not (self._stopped and reason):
            raise ended_early()
        for block, pieces in self._blocks.values():
            self._add(block, pieces.whole(), finished=reason in _FINISHED)
        if reason in _FINISHED:
            return self.stop(pb.STOP_REASON_END_TURN)
        if reason in _UNFINISHED:
            return self.stop(pb.STOP_REASON_MAX_TOKENS, "" if reason == "max_tokens" else reason)
        if reason == "refusal":
            details = self._ending.get("stop_details", {})
            said = filter(None, (details.get("category"), details.get("explanation")))
            return self.stop(pb.STOP_REASON_REFUSAL, ": ".join(said))
        raise unusable_stop(reason, passing=reason in _WORTH_A_RETRY)

    def _add(self, block: Json, text: str, *, finished: bool) -> None:
        match block["type"]:
            case "text" if text:
                self.add_block().text = text
            case "tool_use":
                # A block opens with {} whatever follows, so that counts only if nothing was cut off.
                opening = block.get("input") or {}
                arguments = text or (to_json(opening) if opening or finished else "")
                self.add_call(block.get("id"), block.get("name"), arguments)
            case "thinking" | "redacted_thinking":
                signature, data = block.get("signature") or None, block.get("data")
                thinking = pb.Thinking(text=text, signature=signature, data=data, family=self.family)
                self.add_block().thinking.CopyFrom(thinking)
