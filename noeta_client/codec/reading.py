"""From the JSON form to messages. The walk checks every value, and gathers a constructor's arguments."""

import base64
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import msgspec
from google.protobuf.descriptor import FieldDescriptor as Types
from google.protobuf.message import Message

from noeta_client.codec import form as forms
from noeta_client.codec.form import Field, form_of
from noeta_client.contract import non_finite
from noeta_client.contract.limits import JSON_DEPTH
from noeta_client.contract.text import checked_json, clean, clean_escapes, clip, to_exact_json
from noeta_client.errors import InvalidRequest

_M = TypeVar("_M", bound=Message)
# A converter takes a value, and how deeply that value is nested in messages.
_Convert = Callable[[Any, int], Any]

_TOO_DEEP = f"JSON is nested more than {JSON_DEPTH} levels deep"
# Tool results can nest without end, and protobuf parses only 100 levels.
_MESSAGE_DEPTH = 32
_RANGES = {
    Types.TYPE_UINT32: range(2**32),
    Types.TYPE_UINT64: range(2**64),
    Types.TYPE_INT32: range(-(2**31), 2**31),
    Types.TYPE_INT64: range(-(2**63), 2**63),
}
_KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a fraction",
    msgspec.Raw: "a fraction",
    str: "a string",
    list: "an array",
    dict: "an object",
}


class _Fault(Exception):
    """An error that gathers its path as it propagates, so that valid input need not track paths."""

    path = ""

    def under(self, step: str) -> "_Fault":
        self.path = step + self.path
        return self


def decode(data: bytes | str, kind: type[_M]) -> _M:
    """Read JSON text as a message, or raise InvalidRequest with the place and the fault."""
    return from_builtins(parse(data, kind.DESCRIPTOR.name), kind)


def parse(data: bytes | str, name: str) -> Any:
    """The first half of `decode`, for a caller that must see the value to know its kind.

    `name` is what an error calls the text.
    """
    try:
        text = clean(data) if isinstance(data, str) else data.decode()
        return forms.parse_exactly(clean_escapes(text.removeprefix("\ufeff")))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequest(f"Cannot read {name}: {error}") from None
    except RecursionError:
        raise InvalidRequest(f"Cannot read {name}: {_TOO_DEEP}") from None


def from_builtins(value: object, kind: type[_M]) -> _M:
    """As `decode`, from dicts, lists and scalars. A ready message may stand in for any nested one."""
    try:
        return kind(**_reader(kind.DESCRIPTOR).read(value, -1))
    except _Fault as fault:
        raise InvalidRequest(f"{kind.DESCRIPTOR.name}{fault.path}: {fault}") from None


class _Reader:
    """Reads messages of one type. Types can hold themselves, so it looks at its fields on first use."""

    def __init__(self, descriptor: Any) -> None:
        self._form = form_of(descriptor)
        self._descriptor = descriptor

    @cached_property
    def _fields(self) -> list[tuple[str, _Convert, Field]]:
        return [(field.key, _for_field(field), field) for field in self._form.fields]

    @cached_property
    def _cases(self) -> dict[str, tuple[str, _Convert, str | None]]:
        """Map each tag to its field, its converter, and its value's key if the value is nested."""
        is_record = forms.is_record(self._form)
        return {
            tag: (field.name, _for_one(field), "data" if is_record else None if field.message else field.key)
            for tag, field in self._form.cases.items()
        }

    def read(self, value: Any, depth: int) -> Any:
        """`depth` is that of the message which holds this one."""
        if type(value) is not dict and not isinstance(value, Mapping):
            if depth >= 0 and isinstance(value, Message) and value.DESCRIPTOR is self._descriptor:
                return value
            raise _expected("an object", value)
        depth += 1
        if depth > _MESSAGE_DEPTH:
            raise _Fault(f"messages are nested more than {_MESSAGE_DEPTH} levels deep")
        form = self._form
        if form.name == forms.PROMPTS:
            return {"texts": self._fields[0][1](value, depth)}
        if form.own_tag and value.get("type", form.own_tag) != form.own_tag:
            raise _unknown("type", value["type"], [form.own_tag])
        arguments = self._case(value, form.tag, depth) if form.tag else {}
        chosen: dict[str, str] = {}
        for key, convert, field in self._fields:
            given = value.get(key)
            if given is not None:
                if field.oneof and chosen.setdefault(field.oneof, key) != key:
                    raise _Fault(f"give {chosen[field.oneof]!r} or {key!r}, not both")
                try:
                    arguments[field.name] = convert(given, depth)
                except _Fault as fault:
                    raise fault.under(f".{key}") from None
            elif field.default:
                arguments[field.name] = convert(field.default, depth)
            elif field.required and not (key in value and (field.enum or field.is_json)):
                raise _Fault(f"{key!r} is missing")
        if form.name == forms.CONFIG and len(value) > len(arguments):
            typed = {field.key for field in form.fields}
            if extra := {key: item for key, item in value.items() if key not in typed}:
                arguments["extra_json"] = _json_text(extra, depth)
        return arguments

    def _case(self, value: Mapping[str, Any], tag_key: str, depth: int) -> dict[str, Any]:
        tag, cases = value.get(tag_key), self._cases
        if not isinstance(tag, str):
            raise _Fault(f"{tag_key!r} is missing, or is not a string")
        if tag not in cases and self._form.name != forms.EXTENSION:
            raise _unknown(tag_key, tag, cases)
        name, convert, key = cases.get(tag) or cases["plugin"]
        if key is None:
            return {name: convert(value, depth)}
        given = value.get(key)
        try:
            return {name: convert({} if given is None and forms.is_record(self._form) else given, depth)}
        except _Fault as fault:
            raise fault.under(f".{key}") from None


_reader = cache(_Reader)


def _for_field(field: Field) -> _Convert:
    if field.map_value:
        return partial(_map, _for_one(field.map_value))
    return partial(_array, _for_one(field)) if field.repeated else _for_one(field)


def _for_one(field: Field) -> _Convert:
    if field.is_json:
        return _json_text
    if field.message:
        return _reader(field.message).read
    if field.enum:
        return partial(_enum, forms.enum_numbers(field.enum))
    if field.type in _RANGES:
        return partial(_integer, _RANGES[field.type])
    return {Types.TYPE_STRING: _text, Types.TYPE_BOOL: _boolean, Types.TYPE_BYTES: _bytes}.get(
        field.type, _number
    )


def _map(one: _Convert, given: object, depth: int) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise _expected("an object", given)
    entries = {}
    for key, item in given.items():
        name = _text(key, depth)
        try:
            entries[name] = one(item, depth)
        except _Fault as fault:
            raise fault.under(f".{clip(repr(key), 60)}") from None
    return entries


def _array(one: _Convert, given: object, depth: int) -> list[Any]:
    if not isinstance(given, (list, tuple)):
        raise _expected("an array", given)
    items: list[Any] = []
    try:
        for item in given:
            items.append(one(item, depth))
    except _Fault as fault:
        raise fault.under(f"[{len(items)}]") from None
    return items


def _boolean(given: object, _: int) -> bool:
    if not isinstance(given, bool):
        raise _expected("true or false", given)
    return given


def _text(given: object, _: int) -> str:
    if not isinstance(given, str):
        raise _expected("a string", given)
    return clean(given)


def _json_text(given: object, _: int) -> str:
    try:
        return checked_json(to_exact_json(given))
    except RecursionError:
        raise _Fault(_TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise _Fault(str(error)) from None


def _enum(numbers: dict[str, int], given: object, depth: int) -> int:
    """A number stands for a value that this version has no name for."""
    if given is None:  # In an array; any other null has already been taken as unset.
        return 0
    if type(given) is int:
        return _integer(_RANGES[Types.TYPE_INT32], given, depth)
    number = numbers.get(_text(given, depth).lower())
    if number is None:
        raise _unknown("value", given, numbers)
    return number


def _bytes(given: object, depth: int) -> bytes:
    try:
        return base64.b64decode(_text(given, depth), validate=True)
    except ValueError:
        raise _Fault("expected base64 text") from None


def _integer(allowed: range, given: object, _: int) -> int:
    if type(given) is not int:
        raise _expected("an integer", given)
    if given not in allowed:
        raise _Fault(f"expected an integer from {allowed.start} to {allowed.stop - 1}")
    return given


def _number(given: Any, _: int) -> float:
    if type(given) is msgspec.Raw:
        return float(bytes(given))
    is_number = isinstance(given, int | float) and not isinstance(given, bool)
    if not (is_number or given in non_finite.NAMES.values()):
        raise _expected("a number", given)
    try:
        return float(given)
    except OverflowError:
        raise _Fault("the number is too large") from None


def _expected(wanted: str, given: object) -> _Fault:
    return _Fault(f"expected {wanted}, not {_KINDS.get(type(given), type(given).__name__)}")


def _unknown(what: str, given: object, known: Iterable[str]) -> _Fault:
    return _Fault(f"unknown {what} {clip(repr(given), 80)}; use one of {', '.join(known)}")
