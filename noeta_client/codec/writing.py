"""From messages to the JSON form. What to do for each field is worked out once."""

import base64
import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import msgspec
from google.protobuf.descriptor import FieldDescriptor as Types
from google.protobuf.message import Message

from noeta_client.codec import form as forms
from noeta_client.codec.form import Field, Form, form_of
from noeta_client.contract import non_finite
from noeta_client.errors import InvalidRequest

_Parse = Callable[[str], Any]
# None stands for a value that is written as it is held.
_Convert = Callable[[Any], Any] | None


def encode(message: Message) -> bytes:
    """One line of compact JSON."""
    return msgspec.json.encode(_writer(message.DESCRIPTOR, forms.parse_exactly).write(message))


def to_builtins(message: Message) -> dict[str, Any]:
    """The JSON form as dicts, lists and scalars."""
    return _writer(message.DESCRIPTOR, msgspec.json.decode).write(message)


class _Writer:
    """Writes messages of one type. Types can hold themselves, so it looks at its fields on first use."""

    def __init__(self, descriptor: Any, parse: _Parse) -> None:
        self._form, self._parse = form_of(descriptor), parse

    @cached_property
    def _fields(self) -> list[tuple[str, str, _Convert, bool, bool, object]]:
        return [
            (each.name, each.key, _for_field(each, self._parse), each.always, each.has_presence, each.default)
            for each in self._form.fields
        ]

    @cached_property
    def _cases(self) -> dict[str, tuple[str, _Convert, str | None]]:
        """Map each field to its tag, its converter, and its value's key if the value is nested."""
        form = self._form
        return {
            each.name: (
                tag,
                _for_one(each, self._parse),
                "data" if forms.is_record(form) else None if each.message else each.key,
            )
            for tag, each in form.cases.items()
        }

    def write(self, message: Any) -> dict[str, Any]:
        form = self._form
        if form.name == forms.PROMPTS:
            return dict(sorted(message.texts.items()))
        written = (
            self._case(message, form.tag) if form.tag else {"type": form.own_tag} if form.own_tag else {}
        )
        for name, key, convert, always, has_presence, default in self._fields:
            if always:
                held = getattr(message, name)
                written[key] = convert(held) if convert else held
            elif default is not None or (message.HasField(name) if has_presence else getattr(message, name)):
                held = getattr(message, name)
                value = convert(held) if convert else held
                if value is not None and value != default:
                    written[key] = value
        if form.name == forms.CONFIG and message.extra_json:
            written |= _extra_keys(message.extra_json, form, self._parse)
        return written

    def _case(self, message: Any, tag_key: str) -> dict[str, Any]:
        form = self._form
        name = message.WhichOneof(form.oneof)
        if name is None:
            raise InvalidRequest(f"This {form.name} has no {form.oneof}, or one that needs a newer Noeta")
        tag, convert, key = self._cases[name]
        held = getattr(message, name)
        value = convert(held) if convert else held
        # A plugin's record brings an "extension" of its own, which takes the tag's place.
        return {tag_key: tag, key: value} if key else {tag_key: tag, **value}


_writer = cache(_Writer)


def _extra_keys(text: str, form: Form, parse: _Parse) -> dict[str, Any]:
    extra = _inline(text, "extra_json", parse)
    if not isinstance(extra, dict):
        raise InvalidRequest("extra_json must hold a JSON object")
    typed = {field.key for field in form.fields}
    return {key: value for key, value in extra.items() if key not in typed}


def _for_field(field: Field, parse: _Parse) -> _Convert:
    one = _for_one(field.map_value or field, parse)
    if field.map_value:
        return lambda held: {str(key): one(held[key]) if one else held[key] for key in sorted(held)}
    if field.repeated:
        # A slice is much quicker than the container's own iterator.
        return lambda held: list(map(one, held[:])) if one else held[:]
    return one


def _for_one(field: Field, parse: _Parse) -> _Convert:
    if field.message:
        return _writer(field.message, parse).write
    if field.is_json:
        return lambda held: _inline(held, field.name, parse) if held else None
    if field.enum:
        names = forms.enum_names(field.enum)
        return lambda held: names.get(held, held)
    if field.type == Types.TYPE_BYTES:
        return lambda held: base64.b64encode(held).decode()
    if field.type in (Types.TYPE_DOUBLE, Types.TYPE_FLOAT):
        return lambda held: held if math.isfinite(held) else non_finite.NAMES[str(held)]
    return None


def _inline(text: str, name: str, parse: _Parse) -> Any:
    try:
        return parse(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"{name} does not hold JSON: {error}") from None
