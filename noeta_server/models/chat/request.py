"""A request in the Chat Completions API's form."""

import base64
import hashlib
import re
from collections.abc import Iterator

from noeta_client import v1 as pb
from noeta_client.content import attachment_of
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.chat.dialect import Dialect, Rule
from noeta_server.models.chat.extras import with_thinking
from noeta_server.models.encoding import (
    Json,
    Turn,
    extras,
    has_attachment,
    image_url,
    joined,
    marked_result_blocks,
    openai_file,
    turns,
    wire_name,
)
from noeta_server.models.schemas import function_of, output_rules

ID_CHARS = 40
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
# Google documents this value for calls that Gemini did not write.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_RESULTS_SEEN = {"role": "assistant", "content": "I have the results."}


class _CallIds:
    """The id under which each call, and then its result, is sent."""

    def __init__(self, dialect: Dialect) -> None:
        self._short = Rule.SHORT_IDS in dialect.rules
        self._originals: dict[str, str] = {}
        self._taken: set[str] = set()

    def restore(self, id: str, original: str) -> None:
        """Use the id that the server gave the call, unless it gave an earlier call the same one."""
        if original not in self._taken:
            self._taken.add(original)
            self._originals[id] = original

    def of(self, id: str) -> str:
        if not self._short:
            return self._originals.get(id) or wire_name(id, ID_CHARS)
        if _SHORT_ID.fullmatch(id):
            return id
        return base64.b32encode(hashlib.sha256(id.encode()).digest()).decode()[:9]


def encode_request(request: ModelRequest, family: str, dialect: Dialect) -> Json:
    system, schema = output_rules(request, optional_fields=False, model=family)
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    ids = _CallIds(dialect)
    for turn in turns(request, family):
        if turn.assistant:
            messages.append(_assistant_message(turn, family, dialect, ids))
            continue
        messages += _user_messages(turn, ids)
        if Rule.REPLY_AFTER_RESULTS in dialect.rules and turn.results and messages[-1]["role"] == "user":
            messages.insert(-1, _RESULTS_SEEN)
    body: Json = {"messages": messages}
    if request.tools:
        body["tools"] = [
            {"type": "function", "function": function_of(tool, model=family)} for tool in request.tools
        ]
    if schema:
        format = {"name": "answer", "schema": schema, "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": format}
    return body


def _user_messages(turn: Turn, ids: _CallIds) -> Iterator[Json]:
    # A tool's message holds only text, so its images and documents follow in the user's.
    shown: list[pb.Block] = []
    for result in turn.results:
        id, blocks = ids.of(result.call_id), marked_result_blocks(result)
        if files := list(filter(attachment_of, blocks)):
            shown += pb.Block(text=f"From call {id}:"), *files
        yield {"role": "tool", "tool_call_id": id, "content": joined(blocks) or "(the file follows)"}
    if shown := shown + turn.blocks:
        yield {"role": "user", "content": list(map(_part, shown)) if has_attachment(shown) else joined(shown)}


def _part(block: pb.Block) -> Json:
    if block.HasField("image"):
        return {"type": "image_url", "image_url": {"url": image_url(block.image)}}
    if block.HasField("document"):
        return {"type": "file", "file": openai_file(block.document)}
    return {"type": "text", "text": block.text}


def _assistant_message(turn: Turn, family: str, dialect: Dialect, ids: _CallIds) -> Json:
    text = joined(turn.blocks)
    message: Json = {"role": "assistant", "content": text or None}
    parts: list[Json] = []
    on_text: Json = {}
    for block in turn.blocks:
        added = extras(block, family)
        if block.HasField("tool_use"):
            message.setdefault("tool_calls", []).append(_call(block.tool_use, dialect.kept(added), ids))
        elif block.HasField("thinking"):
            added = with_thinking(added, block.thinking.text)
            if field := added.get("field"):
                # Logs of earlier releases hold only the name of the field that the reasoning came in.
                added["message"] = {field: block.thinking.text}
            message |= dialect.kept(added.get("message", {}))
            parts += dialect.kept(added).get("parts", ())
        else:
            on_text |= dialect.kept(added)
    if parts or on_text:
        message["content"] = [*parts, {"type": "text", "text": text, **on_text}] if text else parts
    if Rule.REASONING_ON_REPLIES in dialect.rules:
        # Some models take an empty string for a missing one.
        message.setdefault("reasoning_content", " ")
    if Rule.SIGNED_CALLS in dialect.rules and "tool_calls" in message:
        message["tool_calls"][0].setdefault("extra_content", _NO_SIGNATURE)
    return message


def _call(use: pb.ToolUse, added: Json, ids: _CallIds) -> Json:
    if "id" in added:
        ids.restore(use.id, added["id"])
    function = {**added.get("function", {}), "name": wire_name(use.name), "arguments": use.input_json or "{}"}
    return {**added, "id": ids.of(use.id), "type": "function", "function": function}
