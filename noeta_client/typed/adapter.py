"""Pydantic's TypeAdapter, taught what it lacks: Structs, `msgspec.Meta` and `typing.TypedDict`."""

import dataclasses
import functools
import operator
import re
import types
import typing
import warnings
from typing import Annotated, Any, NotRequired, Required, TypeVar, get_args, get_origin

import annotated_types
import msgspec
import pydantic
import typing_extensions
from pydantic_core import SchemaError

from noeta_client.contract.text import to_json
from noeta_client.typed import hints
from noeta_client.typed.constraints import refuse_inapplicable
from noeta_client.typed.schemas import Schema, embed

_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length")
_NOTES = ("title", "description", "examples")
_MSGSPEC_ONLY = (msgspec.Raw, bytearray, memoryview)
# Stands for a Struct's schema, because pydantic refuses a $ref that it did not make.
_PLACEHOLDER = "x-struct"
_MOST_PROBLEMS = 10


class Adapter:
    """Raises TypeError for a type that cannot be read from JSON with all its constraints."""

    def __init__(self, hint: Any, *, forbid_unknown: bool) -> None:
        _refuse_ignored_constraints(hint)
        self._structs: list[Any] = []
        self._copies: dict[Any, Any] = {}
        # These hand on plain values, which strict mode would refuse as a date, an enum or a dataclass.
        converting = pydantic.BeforeValidator | pydantic.WrapValidator
        strict = not any(isinstance(part, converting) for part in hints.parts(hint, into_pydantic=False))
        config = pydantic.ConfigDict(
            strict=strict, extra="forbid" if forbid_unknown else "ignore", val_json_bytes="base64"
        )
        try:
            with warnings.catch_warnings():
                # A parameter's alias and default are applied by the caller, so pydantic need not warn.
                warnings.simplefilter("ignore", pydantic.warnings.UnsupportedFieldAttributeWarning)
                # A class cannot be given a config directly, but it inherits that of a tuple around it.
                wrapped: Any = types.GenericAlias(tuple, (self._translate(hint, {}),))
                self._adapter: pydantic.TypeAdapter[tuple[Any]] = pydantic.TypeAdapter(wrapped, config=config)
                self._adapter.rebuild()
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            raise TypeError(error.message.partition(". ")[0]) from None
        except SchemaError as error:
            raise TypeError(f"a constraint does not suit its type ({' '.join(str(error).split())})") from None
        refuse_inapplicable(self._adapter.core_schema)

    def decode(self, text: str, path: str, *, by_name: bool = False) -> Any:
        # This refuses what is not one JSON value, and NaN or 1e999, which pydantic would accept.
        msgspec.json.decode(text)
        return self.validate(text, path, by_name=by_name)

    def validate(self, text: str, path: str, *, by_name: bool) -> Any:
        """As `decode`, for text that is known to be one value, and may hold NaN or an infinity."""
        names: dict[str, Any] = {"by_name": True, "by_alias": False} if by_name else {}
        try:
            return self._adapter.validate_json(f"[{text}]", **names)[0]
        except pydantic.ValidationError as error:
            problems = (
                f"{each['msg']} - at `{path}{''.join(map(_path_step, each['loc'][1:]))}`"
                for each in error.errors()[:_MOST_PROBLEMS]
            )
            raise ValueError("; ".join(problems)) from None

    def schema(self) -> Schema:
        try:
            whole = self._adapter.json_schema()
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message) from None
        definitions: Schema = whole.get("$defs", {})

        def describe(kind: type) -> Schema:
            return embed(_adapter(kind).schema(), definitions)

        structs = [
            embed(msgspec.json.schema(each, schema_hook=describe), definitions) for each in self._structs
        ]
        schema: Schema = _filled(
            whole["prefixItems"][0] | ({"$defs": definitions} if definitions else {}), structs
        )
        return schema

    def _translate(self, hint: Any, variables: dict[Any, Any]) -> Any:
        """The same type in terms that pydantic knows. `variables` are the arguments of a generic class."""
        if isinstance(hint, TypeVar):
            return variables.get(hint, hint)
        origin, arguments = get_origin(hint), get_args(hint)
        if not any(_is_foreign(part, variables) for part in hints.parts(hint, into_pydantic=False)):
            return hint
        kind = origin or hint
        if origin is Annotated:
            marks = [new for mark in arguments[1:] for new in _translate_mark(mark)]
            return Annotated[self._translate(arguments[0], variables), *marks]
        if hints.is_struct(kind) or kind in _MSGSPEC_ONLY:
            return self._read_by_msgspec(hint)
        inner = tuple(self._translate(each, variables) for each in arguments if each is not msgspec.UnsetType)
        if hints.is_record(kind):
            return self._copy(kind, inner)
        if origin in (typing.Union, types.UnionType):
            return functools.reduce(operator.or_, inner)
        if target := hints.aliased(kind):
            return self._translate(
                target, dict(zip(getattr(kind, "__type_params__", ()), inner, strict=False))
            )
        if origin is None:
            return self._read_by_msgspec(hint)
        return origin[inner[0] if len(inner) == 1 else inner]

    def _read_by_msgspec(self, hint: Any) -> Any:
        for part in hints.parts(hint, into_pydantic=False):
            if hints.is_pydantic(part) and not isinstance(part, type):
                raise TypeError(f"{part!r} would be ignored inside {hint.__name__}; use msgspec.Meta there")
        decoder = msgspec.json.Decoder(
            hint, dec_hook=lambda kind, value: _adapter(kind).decode(to_json(value), "$")
        )
        self._structs.append(hint)
        return Annotated[
            Any,
            pydantic.PlainValidator(lambda value: decoder.decode(to_json(value))),
            pydantic.WithJsonSchema({_PLACEHOLDER: len(self._structs) - 1}),
        ]

    def _copy(self, kind: Any, arguments: tuple[Any, ...]) -> Any:
        """A dataclass or a TypedDict, as a new TypedDict whose fields are translated."""
        if (kind, arguments) in self._copies:
            return self._copies[kind, arguments]
        declared = hints.field_hints(kind)
        if dataclasses.is_dataclass(kind):
            declared = {
                each.name: _field_hint(each, declared) for each in dataclasses.fields(kind) if each.init
            }
        else:
            declared = {
                name: each
                if name in kind.__required_keys__ or get_origin(each) is Required
                else NotRequired[each]
                for name, each in declared.items()
            }
        make: Any = typing_extensions.TypedDict
        copy = make(kind.__name__, declared)
        build = pydantic.AfterValidator(lambda fields: kind(**fields))
        # It is noted before its fields are translated, because they may refer back to it.
        self._copies[kind, arguments] = built = Annotated[copy, build]
        variables = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
        copy.__annotations__ = {name: self._translate(each, variables) for name, each in declared.items()}
        return built


@functools.lru_cache(maxsize=256)
def _adapter(kind: type) -> Adapter:
    """For a type inside a Struct that msgspec does not know, such as Path."""
    return Adapter(kind, forbid_unknown=False)


def _is_foreign(part: Any, variables: dict[Any, Any]) -> bool:
    if isinstance(part, TypeVar):
        return part in variables
    if isinstance(part, type):
        return (
            hints.is_struct(part) or typing.is_typeddict(part) or part in (*_MSGSPEC_ONLY, msgspec.UnsetType)
        )
    return isinstance(part, msgspec.Meta)


def _field_hint(field: dataclasses.Field[Any], declared: dict[str, Any]) -> Any:
    hint = declared[field.name]
    if hints.is_field(field.default):
        return Annotated[hint, field.default]
    required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    return hint if required else NotRequired[hint]


def _translate_mark(mark: Any) -> list[Any]:
    if not isinstance(mark, msgspec.Meta):
        return [mark]
    given = {name: value for name in (*_BOUNDS, *_NOTES) if (value := getattr(mark, name)) is not None}
    if mark.pattern is not None:
        # A compiled pattern is matched by Python's engine, as msgspec matches it.
        given["pattern"] = re.compile(mark.pattern)
    marks = [pydantic.Field(**given, json_schema_extra=mark.extra_json_schema)]
    if mark.tz is not None:
        marks.append(pydantic.AfterValidator(functools.partial(_check_zone, mark.tz)))
    return marks


def _check_zone(wanted: bool, value: Any) -> Any:
    if (value.tzinfo is not None) != wanted:
        raise ValueError(f"it must have {'a' if wanted else 'no'} time zone")
    return value


def _refuse_ignored_constraints(hint: Any) -> None:
    for part in hints.parts(hint):
        if isinstance(part, annotated_types.Timezone):
            raise TypeError(f"{part!r} would be ignored; use pydantic's AwareDatetime or NaiveDatetime")
        if isinstance(part, type) and hasattr(part, "__pydantic_fields__"):
            for mark in hints.parts(part):
                if isinstance(mark, msgspec.Meta) and any(
                    getattr(mark, name) is not None for name in (*_BOUNDS, "pattern", "tz")
                ):
                    raise TypeError(f"{mark!r} would be ignored inside {part.__name__}; use Field there")


def _path_step(step: str | int) -> str:
    return f"[{step}]" if isinstance(step, int) else f".{step}"


def _filled(node: Any, structs: list[Schema]) -> Any:
    if isinstance(node, list):
        return [_filled(each, structs) for each in node]
    if not isinstance(node, dict):
        return node
    rest = {key: _filled(each, structs) for key, each in node.items() if key != _PLACEHOLDER}
    return structs[node[_PLACEHOLDER]] | rest if _PLACEHOLDER in node else rest
