"""A folded state as bytes. It is only ever a cache of the log."""

from functools import cache
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import DecodeError, Message

from noeta_server.kernel.task.state import TaskState

_State = TypeVar("_State", bound=TaskState)
_ENCODER = msgspec.msgpack.Encoder(enc_hook=lambda message: message.SerializeToString())
_PLAIN = (str, int, float, bool, bytes, type(None))


def dump(state: TaskState) -> bytes | None:
    """None if some part of the state would not come back as it is."""
    try:
        return _ENCODER.encode(state) if _is_plain(state.untyped_part(), set()) else None
    except (OverflowError, UnicodeEncodeError, RecursionError):
        return None


def load(data: bytes, kind: type[_State]) -> _State | None:
    try:
        state: _State = _decoder(kind).decode(data)
    except (msgspec.DecodeError, DecodeError):
        return None
    return state


@cache
def _decoder(kind: type[TaskState]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_parse)


def _parse(kind: type[Message], data: Any) -> Message:
    return kind.FromString(data)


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
