"""A reply from the Responses API's events."""

from noeta_client import v1 as pb
from noeta_client.contract.text import clean
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.decoding import Decoder, Pieces
from noeta_server.models.encoding import Json
from noeta_server.models.faults import ended_early, provider_error, unusable_stop
from noeta_server.sdk.model import ReplyStream

_UNFINISHED = ("max_output_tokens", "max_messages", "reasoning_deadline_exceeded")
# What later requests repeat of each kind of item. Anything else there would have them all refused.
_SENT_BACK: dict[str, dict[str, type]] = {
    "function_call": {"id": str},
    "reasoning": {"id": str, "summary": list},
    "message": {"id": str, "phase": str},
}


class ResponsesDecoder(Decoder):
    """Deltas are only shown. The reply is made of finished items, since only those are complete."""

    def __init__(self, request: ModelRequest, stream: ReplyStream, family: str) -> None:
        super().__init__(request, stream, family)
        self._text, self._thinking = Pieces(stream), Pieces(stream, thinking=True)
        self._items: list[Json] = []
        self._refusal: str | None = None
        self._ending: Json | None = None

    def read(self, event: Json) -> bool:
        match event["type"]:
            case "response.output_text.delta":
                self._text.add(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._thinking.add(event["delta"])
            case "response.reasoning_summary_part.added" if self._thinking:
                self._thinking.add("\n\n")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._end(event["response"])
            case "response.failed":
                raise provider_error(event["response"].get("error"))
            case "error":
                raise provider_error(event)
        # The others that a stalled response may repeat are "keepalive" and "response.in_progress".
        kind: str = event["type"]
        return kind.endswith((".delta", ".added", ".done"))

    def _end(self, ending: Json) -> None:
        self._ending = ending
        self.response.model = clean(ending.get("model") or "")
        self.count_openai_usage(ending.get("usage") or {}, "input_tokens", "output_tokens")
        # An item that was cut off may appear only here.
        for item in (*self._items, *(ending.get("output") or [])[len(self._items) :]):
            self._add(item)

    def _add(self, item: Json) -> None:
        fields = _SENT_BACK.get(item["type"], {})
        own = {
            key: item[key] for key, kind in fields.items() if item.get(key) and isinstance(item[key], kind)
        }
        parts = item.get("content") or []
        match item["type"]:
            case "function_call":
                self.add_call(item.get("call_id"), item.get("name"), item.get("arguments") or "", own)
            case "reasoning":
                # Reasoning cannot be sent back without its id.
                data = (item.get("encrypted_content") or None) if "id" in own else None
                text = clean("\n\n".join(part["text"] for part in item.get("summary") or parts))
                thinking = pb.Thinking(text=text, data=data, family=self.family)
                self.add_block(own if data else None).thinking.CopyFrom(thinking)
            case "message":
                self._refusal = next((p["refusal"] for p in parts if p["type"] == "refusal"), self._refusal)
                if text := "".join(part.get("text", "") for part in parts):
                    self.add_block(own).text = clean(text)

    def finish(self) -> pb.ModelResponse:
        if self._ending is None:
            raise ended_early()
        status = self._ending.get("status") or "completed"
        reason = (self._ending.get("incomplete_details") or {}).get("reason") or status
        if self._refusal is not None or reason == "content_filter":
            return self.stop(pb.STOP_REASON_REFUSAL, self._refusal or reason)
        if reason == "completed":
            return self.stop(pb.STOP_REASON_END_TURN)
        if reason in _UNFINISHED:
            return self.stop(pb.STOP_REASON_MAX_TOKENS, "" if reason == "max_output_tokens" else reason)
        raise unusable_stop(reason, passing=False)
