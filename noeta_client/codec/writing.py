"""From messages to the JSON form."""

import base64
import math
from collections.abc import Callable
from typing import Any

import msgspec
from google.protobuf.message import Message

from noeta_client import non_finite
from noeta_client.codec import form as forms
from noeta_client.codec.form import Field, Form, form_of
from noeta_client.errors import InvalidRequest

_Parse = Callable[[str], Any]


def encode(message: Message) -> bytes:
    """One line of compact JSON."""
    return msgspec.json.encode(_object(message, forms.parse_exactly))


def to_builtins(message: Message) -> dict[str, Any]:
    """The JSON form as dicts, lists and scalars."""
    return _object(message, msgspec.json.decode)


def _object(message: Any, parse: _Parse) -> dict[str, Any]:
    form = form_of(message.DESCRIPTOR)
    if form.name == forms.PROMPTS:
        return dict(sorted(message.texts.items()))
    written = _case(message, form, parse) if form.tag else {"type": form.own_tag} if form.own_tag else {}
    for field in form.fields:
        held = getattr(message, field.name)
        is_set = message.HasField(field.name) if field.has_presence else bool(held)
        if is_set or field.always or field.default is not None:
            value = _field(held, field, parse)
            if field.always or (value is not None and value != field.default):
                written[field.key] = value
    if form.name == forms.CONFIG and message.extra_json:
        written |= _extra_keys(message.extra_json, form, parse)
    return written


def _case(message: Any, form: Form, parse: _Parse) -> dict[str, Any]:
    name = message.WhichOneof(form.oneof)
    if name is None or form.tag is None:
        raise InvalidRequest(f"This {form.name} has no {form.oneof}, or one that needs a newer Noeta")
    tag = form.tags[name]
    field = form.cases[tag]
    value = _one(getattr(message, name), field, parse)
    if forms.is_record(form):
        return {form.tag: tag, "data": value}
    # A plugin's record brings an "extension" of its own, which takes the tag's place.
    return {form.tag: tag, **value} if field.message else {form.tag: tag, field.key: value}


def _extra_keys(text: str, form: Form, parse: _Parse) -> dict[str, Any]:
    extra = _inline(text, "extra_json", parse)
    if not isinstance(extra, dict):
        raise InvalidRequest("extra_json must hold a JSON object")
    typed = {field.key for field in form.fields}
    return {key: value for key, value in extra.items() if key not in typed}


def _field(held: Any, field: Field, parse: _Parse) -> Any:
    if field.map_value:
        return {str(key): _one(held[key], field.map_value, parse) for key in sorted(held)}
    if field.repeated:
        return [_one(item, field, parse) for item in held]
    return _one(held, field, parse)


def _one(held: Any, field: Field, parse: _Parse) -> Any:
    if field.message:
        return _object(held, parse)
    if field.is_json:
        return _inline(held, field.name, parse) if held else None
    if field.enum:
        return forms.enum_names(field.enum).get(held, held)
    if isinstance(held, bytes):
        return base64.b64encode(held).decode()
    if isinstance(held, float) and not math.isfinite(held):
        return non_finite.NAMES[str(held)]
    return held


def _inline(text: str, name: str, parse: _Parse) -> Any:
    try:
        return parse(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"{name} does not hold JSON: {error}") from None
