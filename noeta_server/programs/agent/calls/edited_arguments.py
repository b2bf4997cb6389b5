"""Applying a reviewer's changes to a call's arguments."""

from collections.abc import Callable, Iterator

import msgspec

from noeta_client.contract.text import to_json

# Values stay as raw JSON, so that those which the reviewer left alone are kept byte for byte.
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def merged(original: str, changes: str, may_add: Callable[[str], bool] = lambda key: True) -> str:
    """Objects are merged key by key at every depth. Any other value replaces the one that was there."""
    if not (_is_object(original) and _is_object(changes)):
        return changes
    fields = _fields(original)
    for key, value in _fields(changes).items():
        if key in fields:
            fields[key] = msgspec.Raw(merged(_text(fields[key]), _text(value), may_add))
        elif may_add(key):
            fields[key] = value
    return to_json(fields)


def added_keys(original: str, changes: str) -> Iterator[str]:
    """The keys, at any depth, that the changes have and the original lacks."""
    if _is_object(original) and _is_object(changes):
        fields = _fields(original)
        for key, value in _fields(changes).items():
            yield from added_keys(_text(fields[key]), _text(value)) if key in fields else [key]


def _is_object(text: str) -> bool:
    return text.lstrip().startswith("{")


def _text(value: msgspec.Raw) -> str:
    return bytes(value).decode()
