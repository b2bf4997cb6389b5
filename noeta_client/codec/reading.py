"""From the JSON form to messages. The walk checks every value, and gathers a constructor's arguments."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from google.protobuf.descriptor import FieldDescriptor as Types
from google.protobuf.message import Message

from noeta_client import non_finite
from noeta_client.codec import form as forms
from noeta_client.codec.form import Field, Form, form_of
from noeta_client.errors import InvalidRequest
from noeta_client.limits import JSON_DEPTH
from noeta_client.text import checked_json, clean, clean_escapes, clip, to_exact_json

_M = TypeVar("_M", bound=Message)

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
    """Gathers its path on the way out, so that good input pays nothing for it."""

    path = ""


def decode(data: bytes | str, kind: type[_M]) -> _M:
    """Read JSON text as a message, or raise InvalidRequest with the place and the fault."""
    name = kind.DESCRIPTOR.name
    try:
        text = clean(data) if isinstance(data, str) else data.decode()
        value = forms.parse_exactly(clean_escapes(text.removeprefix("\ufeff")))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequest(f"Cannot read {name}: {error}") from None
    except RecursionError:
        raise InvalidRequest(f"Cannot read {name}: {_TOO_DEEP}") from None
    return from_builtins(value, kind)


def from_builtins(value: object, kind: type[_M]) -> _M:
    """As `decode`, from dicts, lists and scalars. A ready message may stand in for any nested one."""
    try:
        return kind(**_object(value, kind.DESCRIPTOR, 0))
    except _Fault as fault:
        raise InvalidRequest(f"{kind.DESCRIPTOR.name}{fault.path}: {fault}") from None


def _object(value: object, descriptor: Any, depth: int) -> dict[str, Any]:
    if not isinstance(value, dict | Mapping):
        raise _expected("an object", value)
    if depth > _MESSAGE_DEPTH:
        raise _Fault(f"messages are nested more than {_MESSAGE_DEPTH} levels deep")
    form = form_of(descriptor)
    if form.name == forms.PROMPTS:
        return {"texts": _field(value, form.fields[0], depth)}
    if form.own_tag and value.get("type", form.own_tag) != form.own_tag:
        raise _unknown("type", value["type"], [form.own_tag])
    arguments = _case(value, form, form.tag, depth) if form.tag else {}
    chosen: dict[str, str] = {}
    for field in form.fields:
        given = value.get(field.key)
        if given is not None:
            if field.oneof and chosen.setdefault(field.oneof, field.key) != field.key:
                raise _Fault(f"give {chosen[field.oneof]!r} or {field.key!r}, not both")
            arguments[field.name] = _at(field.key, given, field, depth)
        elif field.default:
            arguments[field.name] = _one(field.default, field, depth)
        elif field.required and not (field.key in value and (field.enum or field.is_json)):
            raise _Fault(f"{field.key!r} is missing")
    if form.name == forms.CONFIG and len(value) > len(arguments):
        typed = {field.key for field in form.fields}
        if extra := {key: item for key, item in value.items() if key not in typed}:
            arguments["extra_json"] = _json_text(extra)
    return arguments


def _case(value: Mapping[str, Any], form: Form, key: str, depth: int) -> dict[str, Any]:
    tag = value.get(key)
    if not isinstance(tag, str):
        raise _Fault(f"{key!r} is missing, or is not a string")
    field = form.cases.get(tag, form.cases["plugin"] if form.name == forms.EXTENSION else None)
    if field is None:
        raise _unknown(key, tag, form.cases)
    if forms.is_record(form):
        data = value.get("data")
        return {field.name: _at("data", {} if data is None else data, field, depth)}
    if field.message:
        return {field.name: _object(value, field.message, depth + 1)}
    return {field.name: _at(field.key, value.get(field.key), field, depth)}


def _at(key: str, given: object, field: Field, depth: int) -> Any:
    try:
        return _field(given, field, depth)
    except _Fault as fault:
        fault.path = f".{key}{fault.path}"
        raise


def _field(given: object, field: Field, depth: int) -> Any:
    if not field.repeated:
        return _one(given, field, depth)
    if field.map_value:
        if not isinstance(given, Mapping):
            raise _expected("an object", given)
        return {_text(key): _at(clip(repr(key), 60), v, field.map_value, depth) for key, v in given.items()}
    if not isinstance(given, list | tuple):
        raise _expected("an array", given)
    items: list[Any] = []
    try:
        for item in given:
            items.append(_one(item, field, depth))
    except _Fault as fault:
        fault.path = f"[{len(items)}]{fault.path}"
        raise
    return items


def _one(given: object, field: Field, depth: int) -> Any:
    if field.is_json:
        return _json_text(given)
    if field.type == Types.TYPE_STRING:
        return _text(given)
    if field.message:
        if isinstance(given, Message) and given.DESCRIPTOR is field.message:
            return given
        return _object(given, field.message, depth + 1)
    if field.enum:
        return _enum(given, field.enum)
    if field.type == Types.TYPE_BOOL:
        if not isinstance(given, bool):
            raise _expected("true or false", given)
        return given
    if field.type == Types.TYPE_BYTES:
        return _bytes(given)
    return _integer(given, _RANGES[field.type]) if field.type in _RANGES else _number(given)


def _text(given: object) -> str:
    if not isinstance(given, str):
        raise _expected("a string", given)
    return clean(given)


def _json_text(given: object) -> str:
    try:
        return checked_json(to_exact_json(given))
    except RecursionError:
        raise _Fault(_TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise _Fault(str(error)) from None


def _enum(given: object, enum: Any) -> int:
    """A number stands for a value that this version has no name for."""
    if type(given) is int:
        return _integer(given, _RANGES[Types.TYPE_INT32])
    numbers = forms.enum_numbers(enum)
    number = numbers.get(_text(given).lower())
    if number is None:
        raise _unknown("value", given, numbers)
    return number


def _bytes(given: object) -> bytes:
    try:
        return base64.b64decode(_text(given), validate=True)
    except ValueError:
        raise _Fault("expected base64 text") from None


def _integer(given: object, allowed: range) -> int:
    if type(given) is not int:
        raise _expected("an integer", given)
    if given not in allowed:
        raise _Fault(f"expected an integer from {allowed.start} to {allowed.stop - 1}")
    return given


def _number(given: Any) -> float:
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
