"""NaN and the infinities. JSON has no such numbers, and msgspec writes each as null."""

import math
import re
from collections.abc import Callable
from typing import Any, Literal

import msgspec

NAMES = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}

# The start of a MessagePack float 64 with every bit of its exponent set.
_PACKED = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def may_hold(value: object) -> bool:
    """Whether the value may hold NaN or an infinity.

    It misses none, and is far faster than a walk in Python.
    """
    try:
        return _PACKED.search(msgspec.msgpack.encode(value)) is not None
    except (OverflowError, UnicodeEncodeError):
        return True


def replaced(
    value: object, replace: Callable[[str, str], object], order: Literal["deterministic"] | None = None
) -> Any:
    """The value as builtins, with `replace(name, path)` in place of each such number."""

    def walk(item: Any, path: str) -> Any:
        if isinstance(item, dict):
            return {key: walk(each, f"{path}.{key}") for key, each in item.items()}
        if isinstance(item, list | tuple):
            return [walk(each, f"{path}[{index}]") for index, each in enumerate(item)]
        if isinstance(item, float) and not math.isfinite(item):
            return replace(NAMES[str(item)], path)
        return item

    return walk(msgspec.to_builtins(value, str_keys=True, order=order, enc_hook=_parsed), "$")


def _parsed(value: object) -> Any:
    if not isinstance(value, msgspec.Raw):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.json.decode(value)
