"""Text and JSON text made fit for protobuf strings."""

import json
import re
from typing import Any

import msgspec

from noeta_client.limits import JSON_DEPTH

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]+|\\.)*+"?|[\[\]{}]', re.DOTALL)


def clean(text: str) -> str:
    """Join split surrogate pairs and replace lone halves, which UTF-8 cannot hold."""
    return (
        text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    )


def clip(text: str, chars: int) -> str:
    """At most `chars` characters, with a mark where it was cut."""
    return text if len(text) <= chars else text[: chars - 1] + "…"


def to_json(value: object) -> str:
    """Compact JSON text, for a `_json` field."""
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        return clean(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":")))


def from_json(text: str, default: Any = None) -> Any:
    """The value of a `_json` field."""
    return msgspec.json.decode(text) if text else default


def checked_json(text: str) -> str:
    """Return JSON text as it can be stored, or raise ValueError with the fault."""
    if text.count("[") + text.count("{") > JSON_DEPTH:
        _check_depth(text)
    if _ESCAPED_SURROGATE.search(text):
        text = to_json(json.loads(text))
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    return text


def _check_depth(text: str) -> None:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        first = text[token.start()]
        depth += (first in "[{") - (first in "]}")
        if depth > JSON_DEPTH:
            raise ValueError(f"JSON is nested more than {JSON_DEPTH} levels deep")
