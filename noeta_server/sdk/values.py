"""Between users' typed values and the JSON that a log holds."""

from typing import Any

import msgspec

from noeta_client.contract.text import checked_json, clean, to_exact_json


def encode(value: object) -> str:
    """Raises for a value with no JSON form."""
    return checked_json(to_exact_json(value))


def decode(text: str, kind: Any) -> Any:
    """Raises ValueError if the text does not fit the type."""
    return msgspec.json.decode(text, type=kind)


def as_text(value: object) -> str:
    """A task's input or answer: text as it is, None as nothing, and anything else as JSON."""
    return clean(value) if isinstance(value, str) else "" if value is None else encode(value)
