"""The fields that a server adds to a reply beyond OpenAI's, kept so that they can be sent back.

A block's extras hold, for a call, the call's added fields; for text, those of its content part; and for
thinking, the message's added fields under "message" and its content parts that are not text under "parts".
"""

from collections import defaultdict
from typing import Any

from noeta_client.contract.text import clean
from noeta_server.models.encoding import Json

REASONING_FIELDS = ("reasoning_content", "reasoning")
# These hold prose, which is streamed in pieces. Two equal pieces in a row both count.
_PROSE = frozenset((*REASONING_FIELDS, "text", "thinking", "summary", "content", "transcript", "arguments"))
# These name something, and are whole in every delta that has them.
_LABELS = frozenset(("id", "type", "format", "channel", "name", "status"))
# Stands for a stretch of the block's thinking text, as [start, end], so that the text is stored once.
_SPAN = "$thinking"


class Fields:
    """Gathers an object's fields from its deltas. The work of merging them waits until the end."""

    def __init__(self) -> None:
        self.pieces: defaultdict[str, list[Any]] = defaultdict(list)

    def add(self, delta: Json, known: tuple[str, ...] = ()) -> None:
        for name, value in delta.items():
            if value is not None and name not in known:
                self.pieces[name].append(value)

    def merged(self) -> Json:
        return {clean(name): _merged(name, pieces) for name, pieces in self.pieces.items()}


def _merged(name: str, pieces: list[Any]) -> Any:
    pieces = [piece for piece in pieces if piece != ""] or pieces
    last = pieces[-1]
    pieces = [piece for piece in pieces if type(piece) is type(last)]
    if isinstance(last, str):
        repeated = name in _LABELS or (name not in _PROSE and len(set(pieces)) == 1)
        return clean(last if repeated else "".join(pieces))
    if isinstance(last, dict):
        fields = Fields()
        for piece in pieces:
            fields.add(piece)
        return fields.merged()
    if isinstance(last, list):
        return merged_items([item for piece in pieces for item in piece])
    return last


class _Item(Fields):
    """One object of a list, which may arrive as several fragments."""

    def is_continued_by(self, fragment: Json) -> bool:
        """The index cannot decide alone, since OpenRouter gives different items the same one."""
        held = self.pieces
        for name, value in fragment.items():
            if name in _PROSE:
                # A signature covers the text before it, so more text starts the next item.
                if value and any(held.get("signature", ())):
                    return False
            elif isinstance(value, bool) or value in (None, ""):
                continue
            elif name in held and held[name][-1] not in ("", value):
                return False
        return True


def merged_items(fragments: list[Any]) -> list[Any]:
    items: list[Any] = []
    newest: dict[int | None, _Item] = {}
    for fragment in fragments:
        # An item with neither a type nor an index gives no sign of being a fragment.
        if not (isinstance(fragment, dict) and ("type" in fragment or "index" in fragment)):
            items.append(fragment)
            continue
        index = fragment["index"] if isinstance(fragment.get("index"), int) else None
        item = newest.get(index)
        if item is None or not item.is_continued_by(fragment):
            item = newest[index] = _Item()
            items.append(item)
        item.add(fragment)
    return [item.merged() if isinstance(item, _Item) else item for item in items]


def prose_of(value: Any) -> str:
    """The text in a content part, however deeply the server nests it."""
    if isinstance(value, dict):
        return "".join(prose_of(inner) for name, inner in value.items() if name in _PROSE)
    if isinstance(value, list):
        return "".join(map(prose_of, value))
    return value if isinstance(value, str) else ""


def without_thinking(value: Any, thinking: str, name: str = "") -> Any:
    """Replace prose that repeats the thinking text with its place in that text."""
    if isinstance(value, dict):
        return {key: without_thinking(inner, thinking, key) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_thinking(inner, thinking, name) for inner in value]
    if name in _PROSE and isinstance(value, str) and value and (start := thinking.find(value)) >= 0:
        end = start + len(value)
        return {_SPAN: [start, end if end < len(thinking) else None]}
    return value


def with_thinking(value: Any, thinking: str) -> Any:
    """The reverse of `without_thinking`."""
    match value:
        case {"$thinking": [int(start), int() | None as end]}:
            return thinking[start:end]
        case dict():
            return {key: with_thinking(inner, thinking) for key, inner in value.items()}
        case list():
            return [with_thinking(inner, thinking) for inner in value]
    return value
