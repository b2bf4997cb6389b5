"""Reads a function's signature and docstring as a tool's arguments and description."""

import copy
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

import msgspec

from noeta_client.contract.text import from_json, to_json
from noeta_client.typed.hints import is_field
from noeta_client.typed.reader import Reader
from noeta_client.typed.schemas import Schema, embed
from noeta_server.sdk import functions, values
from noeta_server.sdk.docstrings import split_docstring

_CONTEXT = re.compile(r"['\"]?(?:\w+\.)*ToolContext['\"]?")


class _Argument:
    """One parameter that the model fills in."""

    def __init__(self, parameter: Parameter, function: Callable[..., Any], note: str | None) -> None:
        if parameter.kind not in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
            raise TypeError(
                f"`{parameter}` is {parameter.kind.description}, and a model passes each argument by name"
            )
        if _is_context(parameter):
            raise TypeError(f"`{parameter.name}`, the ToolContext, must be the first parameter")
        # The key is the name that the model uses.
        self.name = self.key = parameter.name
        self.note = note
        self.default: Any = msgspec.NODEFAULT
        self.factory: Any = msgspec.NODEFAULT
        try:
            hint = functions.resolve(parameter.annotation, function)
        except NameError as error:
            raise TypeError(
                f"in the type of `{self.name}`, {error}; define or import it at the top level of the module"
            ) from None
        if is_field(parameter.default):
            hint = Annotated[hint, parameter.default]
        for field in filter(is_field, get_args(hint)[1:] if get_origin(hint) is Annotated else ()):
            self._take_field(field)
        if parameter.default is not Parameter.empty and not is_field(parameter.default):
            self._set_default(parameter.default)
        try:
            self.reader = Reader(hint, forbid_unknown=True)
            self.schema = self.reader.schema()
        except TypeError as error:
            raise TypeError(
                f"the type of `{self.name}` has no JSON form that can be checked: {error}"
            ) from None

    def _take_field(self, field: Any) -> None:
        self.key = field.validation_alias or self.key
        if not isinstance(self.key, str):
            raise TypeError(f"the alias of `{self.name}` must be one name")
        if field.default_factory is not None:
            self.default, self.factory = msgspec.NODEFAULT, field.default_factory
        elif not field.is_required():
            self._set_default(field.default)

    def _set_default(self, default: Any) -> None:
        if type(default).__hash__ is None:
            self.default, self.factory = msgspec.NODEFAULT, lambda: copy.deepcopy(default)
        else:
            self.default, self.factory = default, msgspec.NODEFAULT

    def field(self, hint: Any) -> tuple[str, Any, Any]:
        if self.factory is not msgspec.NODEFAULT:
            return self.name, hint, msgspec.field(default_factory=self.factory, name=self.key)
        return self.name, hint, msgspec.field(default=self.default, name=self.key)

    def described_field(self) -> tuple[str, Any, Any]:
        """The field for msgspec's schema. It is left blank if pydantic is to describe it."""
        hint = self.reader.hint if self.reader.suits_msgspec else Any
        name, hint, field = self.field(
            Annotated[hint, msgspec.Meta(description=self.note)] if self.note else hint
        )
        if not self.reader.suits_msgspec and self.default is not msgspec.NODEFAULT:
            field = msgspec.field(default_factory=lambda: None, name=self.key)
            with suppress(TypeError, ValueError):
                field = msgspec.field(default=from_json(values.encode(self.default)), name=self.key)
        return name, hint, field


class Signature:
    """Raises TypeError, naming the function, for a signature that a model could not call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # `inner` is the function itself, without any `functools.partial` around it.
        self.inner, _, held = functions.unwrap(function, (), {})
        try:
            self._read(function, held)
        except TypeError as error:
            raise TypeError(f"{self.inner.__name__} cannot be a tool: {error}") from None

    def _read(self, function: Callable[..., Any], held: dict[str, Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it yields, and a tool returns one result")
        # What a partial holds is the author's choice, so the model may neither see nor replace it.
        parameters = [
            each for each in inspect.signature(function).parameters.values() if each.name not in held
        ]
        parameters = parameters[functions.needs_instance(function) :]
        self.takes_context = bool(parameters) and _is_context(parameters[0])
        if self.takes_context and parameters[0].kind is Parameter.KEYWORD_ONLY:
            raise TypeError("its ToolContext parameter must be positional")
        self.description, notes = split_docstring(inspect.getdoc(self.inner) or "")
        arguments = [
            _Argument(each, self.inner, notes.get(each.name)) for each in parameters[self.takes_context :]
        ]
        self.schema_json = to_json(_schema(arguments))
        self.names = [each.name for each in arguments]
        # These are kept as raw JSON at first, and then given to pydantic.
        self._adapted = [each for each in arguments if not each.reader.suits_msgspec]
        self._with_records = [
            each for each in arguments if each.reader.suits_msgspec and not each.reader.is_plain
        ]
        fields = [
            each.field(msgspec.Raw if each in self._adapted else each.reader.hint) for each in arguments
        ]
        self._decoder = msgspec.json.Decoder(_struct(fields))

    def decode(self, text: str) -> dict[str, Any]:
        """The arguments by parameter. Raises ValueError if they do not fit."""
        arguments = msgspec.structs.asdict(self._decoder.decode(text))
        if self._with_records:
            given = from_json(text)
            for each in self._with_records:
                each.reader.complete(arguments[each.name], given.get(each.key), f"$.{each.key}")
        for each in self._adapted:
            if isinstance(raw := arguments[each.name], msgspec.Raw):
                arguments[each.name] = each.reader.decode(bytes(raw).decode(), path=f"$.{each.key}")
        return arguments


def _is_context(parameter: Parameter) -> bool:
    # By name, so that an import under TYPE_CHECKING is enough.
    hint = parameter.annotation
    if hint is Parameter.empty:
        return parameter.name == "ctx"
    return bool(_CONTEXT.fullmatch(hint if isinstance(hint, str) else getattr(hint, "__name__", "")))


def _struct(fields: list[tuple[str, Any, Any]]) -> type[msgspec.Struct]:
    return msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _schema(arguments: list[_Argument]) -> Schema:
    # Providers want an object at the top, where msgspec puts a reference.
    definitions = msgspec.json.schema(_struct([each.described_field() for each in arguments]))["$defs"]
    schema: Schema = definitions.pop("_Arguments")
    del schema["title"]
    for each in arguments:
        if not each.reader.suits_msgspec:
            schema["properties"][each.key] |= embed(each.schema, definitions)
    return schema | {"$defs": definitions} if definitions else schema
