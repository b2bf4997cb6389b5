"""A reply from the Chat Completions API's chunks."""

from dataclasses import dataclass, field

from noeta_client import v1 as pb
from noeta_client.contract.text import checked_json, clean, to_json
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.chat.extras import REASONING_FIELDS, Fields, merged_items, prose_of, without_thinking
from noeta_server.models.chat.request import ID_CHARS
from noeta_server.models.decoding import Decoder, Pieces
from noeta_server.models.encoding import Json, wire_name
from noeta_server.models.faults import ended_early, unusable_stop
from noeta_server.sdk.model import ReplyStream

_FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_UNFINISHED = ("length", "max_tokens", "model_length")
_WORTH_A_RETRY = ("error", "insufficient_system_resource")
_CALL_FIELDS = ("index", "id", "type", "function")
_FUNCTION_FIELDS = ("name", "arguments")


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    added: Fields = field(default_factory=Fields)

    def extras(self) -> Json:
        extras = self.added.merged()
        if self.id and self.id != wire_name(self.id, ID_CHARS):
            # Some servers read meaning into their own ids, such as "functions.get:0".
            extras["id"] = self.id
        return extras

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
        self._added, self._added_to_text = Fields(), Fields()
        self._parts: list[Json] = []
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._reason = ""
        self.fingerprint: object = None

    @property
    def has_begun(self) -> bool:
        """Whether any of the reply has come, which watchers may have seen and the server may charge for."""
        return bool(self._text or self._thinking or self._calls)

    def read(self, event: Json) -> bool:
        if not self.response.model:
            self.response.model = clean(event.get("model") or "")
            self.fingerprint = event.get("system_fingerprint")
        if usage := event.get("usage"):
            self._count(usage)
        if not (choices := event.get("choices")):
            return False
        choice = choices[0]
        if reason := choice.get("finish_reason"):
            self._reason = reason
            # Groq and Moonshot have their own places for usage, in the chunk that ends the reply.
            if not usage and (usage := (event.get("x_groq") or choice).get("usage")):
                self._count(usage)
        return self._read_delta(choice.get("delta") or {})

    def _count(self, usage: Json) -> None:
        self.count_openai_usage(usage, "prompt_tokens", "completion_tokens")

    def _read_delta(self, delta: Json) -> bool:
        brought = thought = False
        for name, value in delta.items():
            if not value or name == "role":
                continue
            if name == "content":
                if isinstance(value, str):
                    self._text.add(value)
                else:
                    self._add_parts(value)
            elif name == "tool_calls":
                for piece in value:
                    self._add_to_call(piece)
            elif name == "refusal":
                self._refusal.add(value)
            elif name != "index":
                self._added.pieces[name].append(value)
                # A server may send the same reasoning under both names.
                if not thought and name in REASONING_FIELDS:
                    thought = True
                    self._thinking.add(prose_of(value))
            brought = True
        return brought

    def _add_parts(self, parts: list[Json | str] | Json) -> None:
        for part in parts if isinstance(parts, list) else [parts]:
            if isinstance(part, str):
                self._text.add(part)
            elif (kind := part.get("type", "text")) == "text":
                self._text.add(part.get("text"))
                self._added_to_text.add({k: v for k, v in part.items() if v}, known=("type", "text"))
            elif kind == "refusal":
                self._refusal.add(part.get("refusal"))
            else:
                self._parts.append(part)
                if kind in ("thinking", "reasoning"):
                    self._thinking.add(prose_of(part))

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
        call.added.add(piece, known=_CALL_FIELDS)
        for key, value in function.items():
            if key not in _FUNCTION_FIELDS and value is not None:
                call.added.add({"function": {key: value}})

    def done(self) -> None:
        """Some servers never give a finish_reason. A stream that was cut does not get this far."""
        self._reason = self._reason or "stop"

    def _add_thinking(self) -> None:
        """The message's own extras go on this block, so they are dropped whenever stale thinking is."""
        text = self._thinking.whole()
        extras = {"message": self._added.merged(), "parts": merged_items(self._parts)}
        if extras := {name: value for name, value in extras.items() if value}:
            block = self.add_block(without_thinking(extras, text))
            block.thinking.text, block.thinking.family = text, self.family

    def finish(self) -> pb.ModelResponse:
        reason = self._reason
        if not reason:
            raise ended_early()
        self._add_thinking()
        if self._text:
            self.add_block(self._added_to_text.merged()).text = self._text.whole()
        for call in self._calls:
            self.add_call(call.id, call.name, "".join(call.arguments), call.extras())
        if self._refusal or reason == "content_filter":
            return self.stop(pb.STOP_REASON_REFUSAL, self._refusal.whole() or reason)
        if reason in _FINISHED:
            return self.stop(pb.STOP_REASON_END_TURN)
        if reason in _UNFINISHED:
            return self.stop(pb.STOP_REASON_MAX_TOKENS)
        raise unusable_stop(reason, passing=reason in _WORTH_A_RETRY)
