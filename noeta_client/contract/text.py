"""Text and JSON text made fit for protobuf strings."""

import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from noeta_client.contract import non_finite
from noeta_client.contract.limits import JSON_DEPTH

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Whole pairs and escaped backslashes are matched too, so that group 1 is only ever a lone half.
_ESCAPE = re.compile(
    r"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]+|\\.)*+"?|[\[\]{}]', re.DOTALL)
# The key of an object that stands for NaN or an infinity in a step's result.
FLOAT_TAG = "$noeta_float"


def clean(text: str) -> str:
    """Join split surrogate pairs and replace lone halves, which UTF-8 cannot hold."""
    return (
        text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    )


def clean_escapes(text: str) -> str:
    """Replace each escape in JSON text that stands for half a surrogate pair."""
    if "\\" not in text or not _ESCAPED_SURROGATE.search(text):
        return text
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text)


def clip(text: str, chars: int) -> str:
    """At most `chars` characters, with a mark where it was cut."""
    return text if len(text) <= chars else text[: chars - 1] + "…"


def to_json(value: object) -> str:
    """Compact JSON text, for a `_json` field. NaN and infinities become strings, such as "-Infinity"."""
    return _written(value, lambda name, _: name)


def to_exact_json(value: object) -> str:
    """As `to_json`, for a value that a program reads back: NaN or an infinity raises ValueError."""
    return _written(value, _refuse)


def to_tagged_json(value: object) -> str:
    """As `to_json`, but NaN and the infinities become objects, which `from_tagged_json` reads as numbers."""
    return _written(value, lambda name, _: {FLOAT_TAG: name})


def from_tagged_json(text: str) -> Any:
    def untag(fields: dict[str, Any]) -> Any:
        is_tag = len(fields) == 1 and fields.get(FLOAT_TAG) in tuple(non_finite.NAMES.values())
        return float(fields[FLOAT_TAG]) if is_tag else fields

    return json.loads(text, object_hook=untag)


def _refuse(name: str, path: str) -> NoReturn:
    raise ValueError(f"{clip(clean(path), 200)} is {name}, which JSON cannot hold; use None or a string")


def _written(value: object, on_non_finite: Callable[[str, str], object]) -> str:
    try:
        text = msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        finite = non_finite.replaced(value, on_non_finite)
        return clean(json.dumps(finite, ensure_ascii=False, separators=(",", ":")))
    if "null" in text and non_finite.may_hold(value):
        changed = msgspec.json.encode(non_finite.replaced(value, on_non_finite)).decode()
        # If nothing was replaced, the first text is kept, since it has every digit of any raw JSON.
        return changed if changed.count("null") < text.count("null") else text
    return text


def from_json(text: str, default: Any = None) -> Any:
    """The value of a `_json` field."""
    return msgspec.json.decode(text) if text else default


def checked_json(text: str) -> str:
    """Return JSON text as it can be stored, or raise ValueError with the fault."""
    if text.count("[") + text.count("{") > JSON_DEPTH:
        _check_depth(text)
    text = clean_escapes(text)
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
