"""A folded state as bytes. It is only ever a cache of the log."""

from typing import Any

import msgspec
from google.protobuf.message import DecodeError, Message

from noeta_server.kernel.agent.state import TaskState

_ENCODER = msgspec.msgpack.Encoder(enc_hook=lambda message: message.SerializeToString())


def _parse(kind: type[Message], data: Any) -> Message:
    return kind.FromString(data)


_DECODER = msgspec.msgpack.Decoder(TaskState, dec_hook=_parse)
_PLAIN = (str, int, float, bool, bytes, type(None))


def dump(state: TaskState) -> bytes | None:
    """None if a plugin's state would not come back as it is."""
    try:
        return _ENCODER.encode(state) if _is_plain(state.history.plugins, set()) else None
    except (OverflowError, UnicodeEncodeError, RecursionError):
        return None


def load(data: bytes) -> TaskState | None:
    try:
        return _DECODER.decode(data)
    except (msgspec.DecodeError, DecodeError):
        return None


def _is_plain(value: object, seen: set[int]) -> bool:
    if type(value) in _PLAIN:
        return True
    # A list that is reachable twice would come back as two.
    if id(value) in seen:
        return False
    seen.add(id(value))
    if type(value) is dict:
        return all(type(key) in _PLAIN and _is_plain(each, seen) for key, each in value.items())
    return type(value) is list and all(_is_plain(each, seen) for each in value)
