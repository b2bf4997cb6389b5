"""LangGraph's stored values as JSON.

Its serializer writes MessagePack, in which a secret could not be found and removed. So the same structure is
written as JSON, and what JSON lacks is an object with one key that starts with `$`.
"""

import base64
import json
import math
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from noeta_server.frameworks.langgraph.refusals import marked, unmarked

_KEYS = ormsgpack.OPT_NON_STR_KEYS
# A shorter text costs little more than a reference to it.
_SHARED_CHARS = 64
_SERDE = JsonPlusSerializer()


class _Packed(tuple[int, bytes]):
    """An object, such as a message, as its MessagePack extension code and bytes."""


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=lambda code, inner: _Packed((code, inner)), option=_KEYS)


def compact(tree: Any) -> str:
    return json.dumps(tree, separators=(",", ":"), ensure_ascii=False)


class Values:
    """Each value stands alone."""

    def write(self, value: Any, serde: SerializerProtocol = _SERDE) -> Any:
        kind, data = serde.dumps_typed(marked(value))
        if kind == "msgpack":
            return self._tree(_unpack(data))
        return None if kind == "null" else {"$typed": [kind, base64.b64encode(data).decode()]}

    def read(self, tree: Any, serde: SerializerProtocol = _SERDE) -> Any:
        if isinstance(tree, dict) and "$typed" in tree:
            return serde.loads_typed((tree["$typed"][0], base64.b64decode(tree["$typed"][1])))
        return unmarked(serde.loads_typed(("msgpack", ormsgpack.packb(self._plain(tree), option=_KEYS))))

    def _tree(self, value: Any) -> Any:
        match value:
            case _Packed():
                return {"$object": [value[0], *map(self._tree, _members(value))]}
            case list() | tuple():
                return [self._tree(each) for each in value]
            case dict() if all(type(key) is str and not key.startswith("$") for key in value):
                return {key: self._tree(each) for key, each in value.items()}
            case dict():
                return {"$map": [[self._tree(key), self._tree(each)] for key, each in value.items()]}
            case bytes():
                return {"$bytes": self._tree(base64.b64encode(value).decode())}
            case float() if not math.isfinite(value):
                return {"$float": str(value)}
        return value

    def _plain(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self._plain(each) for each in tree]
        if not isinstance(tree, dict):
            return tree
        match tree:
            case {"$object": [code, is_list, *members]}:
                inner = self._plain(members if is_list else members[0])
                return ormsgpack.Ext(code, ormsgpack.packb(inner, option=_KEYS))
            case {"$map": pairs}:
                return {_hashable(self._plain(key)): self._plain(each) for key, each in pairs}
            case {"$bytes": text}:
                return base64.b64decode(self._plain(text))
            case {"$float": text}:
                return float(text)
        return {key: self._plain(each) for key, each in tree.items()}


def _members(packed: _Packed) -> list[Any]:
    inner = _unpack(packed[1])
    return [True, *inner] if type(inner) is list else [False, inner]


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


class SharedValues(Values):
    """Objects, long texts and the beginnings of lists are numbered parts, and each is written only once.

    So a list of messages costs only its new ones, in whichever channel, write or subgraph it turns up.
    """

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._numbers: dict[str, int] = {}
        self._objects: dict[_Packed, Any] = {}
        self._taken = 0

    def take_new(self) -> list[Any]:
        """The parts that must be stored with what has just been written."""
        new, self._taken = self._parts[self._taken :], len(self._parts)
        return new

    def restore(self, parts: list[Any]) -> None:
        for part in parts:
            self._numbers[compact(part)] = len(self._parts)
            self._parts.append(part)
        self._taken = len(self._parts)

    def _share(self, part: Any) -> dict[str, int]:
        number = self._numbers.setdefault(compact(part), len(self._parts))
        if number == len(self._parts):
            self._parts.append(part)
        return {"$": number}

    def _tree(self, value: Any) -> Any:
        if isinstance(value, _Packed):
            if value not in self._objects:
                self._objects[value] = self._share(super()._tree(value))
            return self._objects[value]
        if isinstance(value, str) and len(value) >= _SHARED_CHARS:
            return self._share(value)
        if isinstance(value, list) and len(value) > 1:
            chain = None
            for each in value:
                chain = self._share({"$append": [chain, self._tree(each)]})
            return chain
        return super()._tree(value)

    def _plain(self, tree: Any) -> Any:
        if not (isinstance(tree, dict) and "$" in tree):
            return super()._plain(tree)
        part = self._parts[tree["$"]]
        if not (isinstance(part, dict) and "$append" in part):
            return super()._plain(part)
        items = []
        while tree is not None:
            tree, item = self._parts[tree["$"]]["$append"]
            items.append(self._plain(item))
        return items[::-1]
