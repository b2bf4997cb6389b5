"""A reply from the Chat Completions API's chunks."""

from dataclasses import dataclass, field

from noeta_client import v1 as pb
from noeta_client.contract.text import checked_json, clean, to_json
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.decoding import Decoder, Pieces
from noeta_server.models.encoding import Json
from noeta_server.models.faults import ended_early, unusable_stop
from noeta_server.sdk.model import ReplyStream

_FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_UNFINISHED = ("length", "max_tokens", "model_length")


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: Json = field(default_factory=dict)

    def is_followed_by(self, id: str, name: str, arguments: str) -> bool:
        """Whether a piece with this call's index starts another. Some servers give every call one index."""
        if id and self.id and id != self.id:
            return True
        if name and self.name not in ("", name) and (id or self.arguments):
            return True
        return arguments.lstrip().startswith("{") and self._is_whole()

    def _is_whole(self) -> bool:
        if not (self.arguments and self.arguments[-1].rstrip()[-1:] in ("}", "")):
            return False
        try:
            checked_json(clean("".join(self.arguments)))
        except ValueError:
            return False
        return True


class ChatDecoder(Decoder):
    def __init__(self, request: ModelRequest, stream: ReplyStream, family: str) -> None:
        super().__init__(request, stream, family)
        self._text, self._thinking, self._refusal = Pieces(stream), Pieces(stream, thinking=True), Pieces()
        self._thinking_field = ""
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._reason = ""

    def read(self, event: Json) -> bool:
        if not self.response.model:
            self.response.model = clean(event.get("model") or "")
        if event.get("usage"):
            self.count_openai_usage(event["usage"], "prompt_tokens", "completion_tokens")
        for choice in (event.get("choices") or [])[:1]:
            delta = choice.get("delta") or {}
            if name := next((name for name in ("reasoning_content", "reasoning") if delta.get(name)), ""):
                self._thinking_field = name
                self._thinking.add(delta[name])
            self._text.add(delta.get("content"))
            self._refusal.add(delta.get("refusal"))
            for piece in delta.get("tool_calls") or ():
                self._add_to_call(piece)
            self._reason = choice.get("finish_reason") or self._reason
            return any(value for name, value in delta.items() if name != "role")
        return False

    def _add_to_call(self, piece: Json) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        id, name, arguments = piece.get("id") or "", function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_json(arguments)
        call = self._open.get(index)
        if call is None or call.is_followed_by(id, name, arguments):
            call = self._open[index] = _Call(name=name or (call.name if call else ""))
            self._calls.append(call)
        call.id = id or call.id
        # A name may be repeated with every piece, or come in pieces itself.
        if name != call.name:
            call.name += name
        if arguments:
            call.arguments.append(arguments)
        if piece.get("extra_content"):
            call.extras["extra_content"] = piece["extra_content"]

    def finish(self) -> pb.ModelResponse:
        reason = self._reason
        if not reason:
            raise ended_early()
        if self._thinking:
            # Servers that send reasoning with calls expect it back with the results.
            block = self.add_block({"field": self._thinking_field} if self._calls else None)
            block.thinking.text, block.thinking.family = self._thinking.whole(), self.family
        if self._text:
            self.add_block().text = self._text.whole()
        for call in self._calls:
            self.add_call(call.id, call.name, "".join(call.arguments), call.extras)
        if self._refusal or reason == "content_filter":
            return self.stop(pb.STOP_REASON_REFUSAL, self._refusal.whole() or reason)
        if reason in _FINISHED:
            return self.stop(pb.STOP_REASON_END_TURN)
        if reason in _UNFINISHED:
            return self.stop(pb.STOP_REASON_MAX_TOKENS)
        raise unusable_stop(reason, passing=reason == "error")
