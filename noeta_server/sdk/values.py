"""Writes users' values as the JSON that a log holds and a model reads."""

import dataclasses
import enum
import inspect
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set, ValuesView
from contextlib import aclosing, suppress
from itertools import islice
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

import msgspec

from noeta_client.contract.limits import JSON_DEPTH
from noeta_client.contract.text import (
    FLOAT_TAG,
    checked_json,
    clean,
    from_json,
    from_tagged_json,
    to_exact_json,
    to_json,
    to_tagged_json,
)
from noeta_client.typed.reader import reader_of

# An iterator may never end.
MOST_ITEMS = 1_000_000
_SCALARS = (str, int, float, bool, type(None))
_UNWRITABLE = (TypeError, ValueError, RecursionError)


def as_text(value: object) -> str:
    """A task's input or answer: text as it is, None as nothing, and anything else as JSON."""
    return clean(value) if isinstance(value, str) else "" if value is None else encode(value)


def encode(value: object) -> str:
    """JSON for another program to read. Raises for a value with no JSON form."""
    return checked_json(_write(to_exact_json, value, or_text=False))


def encode_result(value: object) -> str:
    """A step's result. Fields go by name, since a model's aliases for writing and reading may differ."""
    return checked_json(_write(to_tagged_json, value, by_alias=False))


def decode_result(text: str, hint: Any) -> Any:
    """A step's result as its declared type, or as plain JSON if it has none or does not fit it."""
    tagged = FLOAT_TAG in text
    if hint is not Any:
        try:
            reader = reader_of(hint)
            return reader.convert(from_tagged_json(text)) if tagged else reader.decode(text, by_name=True)
        except Exception:
            # A wrong annotation must not cost the result of an effect that has happened.
            pass
    return from_tagged_json(text) if tagged else from_json(text)


def shown_json(value: object) -> str:
    """JSON for display, in which a part that has no JSON form is given as text."""
    return _write(to_json, value, round_trip=False)


def shown(value: object) -> str:
    """As `shown_json`, but a value that is given wholly as text has no quotation marks."""
    try:
        return to_json(value)
    except _UNWRITABLE:
        plain = _Converter(round_trip=False).convert(value)
        return clean(plain) if isinstance(plain, str) else to_json(plain)


def call_and_drain(function: Callable[[], Any]) -> Any:
    """Call it, and read any iterator that it returns here, since that may block or be tied to this thread."""
    result = function()
    return _items(result) if isinstance(result, Iterator) else result


async def finished(result: Any) -> Any:
    """What a call returned, once any coroutine or generator in its place has run."""
    # A plain decorator around an async function hands back its coroutine.
    if type(result) is CoroutineType or inspect.isawaitable(result):
        result = await result
    if type(result) is GeneratorType:
        return _items(result)
    if type(result) is not AsyncGeneratorType:
        return result
    items = []
    async with aclosing(result):
        async for item in result:
            items.append(item)
            if len(items) > MOST_ITEMS:
                break
    return _items(items)


def _write(write: Callable[[object], str], value: object, **options: bool) -> str:
    """`options` are for the _Converter, which only a value that is not plain needs."""
    try:
        return write(value)
    except _UNWRITABLE:
        return write(_Converter(**options).convert(value))


def _items(source: Iterable[Any]) -> list[Any]:
    items: list[Any] = []
    try:
        items.extend(islice(source, MOST_ITEMS + 1))
    except Exception as error:
        # A generator's body is part of the call's work, but a closed cursor is only its result.
        if inspect.isgenerator(source):
            raise
        return [*items, f"[Reading further raised {error!r}]"]
    if len(items) > MOST_ITEMS:
        items[-1] = f"[Only the first {MOST_ITEMS:,} items were kept.]"
    return items


@dataclasses.dataclass
class _Converter:
    """Turns a value into dicts, lists and scalars."""

    # Whether a part with no JSON form becomes text. If not, it raises.
    or_text: bool = True
    by_alias: bool = True
    # Whether a pydantic model is written so that it can be read back, which leaves out computed fields.
    round_trip: bool = True
    _inside: set[int] = dataclasses.field(default_factory=set, init=False)

    def convert(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        if id(value) in self._inside or len(self._inside) >= JSON_DEPTH:
            if not self.or_text:
                raise ValueError(f"it holds itself, or is nested more than {JSON_DEPTH} levels deep")
            return "..."
        self._inside.add(id(value))
        try:
            return self._convert(value)
        except Exception as error:
            if not self.or_text:
                raise
            return f"[Reading it raised {error!r}]" if isinstance(value, Iterator) else _text(value)
        finally:
            self._inside.discard(id(value))

    def _convert(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return self.convert(value.value)
        if hasattr(kind, "__pydantic_serializer__"):
            return self._convert_model(value)
        if isinstance(value, Mapping):
            return {self._key(key): self.convert(each) for key, each in value.items()}
        if isinstance(value, list | tuple | Set | deque | ValuesView):
            return [self.convert(each) for each in value]
        if isinstance(value, range | Iterator):
            return [self.convert(each) for each in _items(value)]
        if dataclasses.is_dataclass(kind):
            return {each.name: self.convert(getattr(value, each.name)) for each in dataclasses.fields(kind)}
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
            # Numpy's dates and durations would otherwise be bare counts of nanoseconds.
            return value.astype(str).tolist()
        # Arrays and numpy's scalars have the first. Data frames and many SDKs' objects have the second.
        for method in ("tolist", "to_dict"):
            if hasattr(kind, method) and kind is not memoryview:
                plain = getattr(value, method)()
                # A number too precise for Python's float gives itself back.
                return str(value) if type(plain) is kind else self.convert(plain)
        for base in (str, int, float):
            if isinstance(value, base):
                return base(value)
        if isinstance(value, msgspec.Raw):
            return msgspec.json.decode(value)
        has_fields = isinstance(value, msgspec.Struct) or hasattr(kind, "__attrs_attrs__")
        return msgspec.to_builtins(value, str_keys=True, enc_hook=self.convert if has_fields else None)

    def _convert_model(self, value: Any) -> Any:
        write = type(value).__pydantic_serializer__.to_python
        options = {"by_alias": self.by_alias, "round_trip": self.round_trip, "warnings": False}
        try:
            return write(value, mode="json", fallback=self.convert, **options)
        except ValueError:
            # Pydantic cannot write bytes that are not UTF-8, for one.
            return self.convert(write(value, **options))

    def _key(self, key: object) -> str:
        plain = self.convert(key)
        return plain if isinstance(plain, str) else to_json(plain)


def _text(value: object) -> str:
    with suppress(Exception):
        return str(value) or repr(value)
    return f"<{type(value).__qualname__}>"
