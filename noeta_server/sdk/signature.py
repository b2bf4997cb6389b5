"""Reads a function's signature and docstring as a tool's arguments and description."""

import copy
import inspect
import re
import textwrap
from collections.abc import Callable
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, get_type_hints

import msgspec

from noeta_client.contract.text import to_json

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):[ \t]*\n((?:[ \t]+.*\n|\n)+)", re.MULTILINE)
_ARGS_ENTRY = re.compile(r"^(\w+)(?: *\(.*?\))?:(.*(?:\n[ \t]+.*)*)", re.MULTILINE)
_CONTEXT = re.compile(r"['\"]?(?:\w+\.)*ToolContext['\"]?")


class Signature(NamedTuple):
    description: str
    schema_json: str
    arguments: type[msgspec.Struct]
    takes_context: bool


def read_signature(function: Callable[..., Any]) -> Signature:
    """Raises TypeError, naming the function, for a signature that a model could not call."""
    try:
        return _read(function)
    except TypeError as error:
        raise TypeError(f"{function.__name__} cannot be a tool: {error}") from None


def _read(function: Callable[..., Any]) -> Signature:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("it yields, and a tool returns one result")
    parameters = list(inspect.signature(function).parameters.values())
    takes_context = bool(parameters) and _is_context(parameters[0])
    if takes_context and parameters[0].kind is Parameter.KEYWORD_ONLY:
        raise TypeError("its ToolContext parameter must be positional")
    description, notes = _split_docstring(inspect.getdoc(function) or "")
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    fields = [_field(each, namespace, notes.get(each.name)) for each in parameters[takes_context:]]
    arguments = msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)
    return Signature(description, to_json(_schema(arguments)), arguments, takes_context)


def _is_context(parameter: Parameter) -> bool:
    # By name, so that an import under TYPE_CHECKING is enough.
    hint = parameter.annotation
    if hint is Parameter.empty:
        return parameter.name == "ctx"
    return bool(_CONTEXT.fullmatch(hint if isinstance(hint, str) else getattr(hint, "__name__", "")))


def _field(parameter: Parameter, namespace: dict[str, Any], note: str | None) -> tuple[str, Any, Any]:
    if parameter.kind not in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
        raise TypeError(
            f"`{parameter}` is {parameter.kind.description}, and a model passes each argument by its own name"
        )
    if _is_context(parameter):
        raise TypeError(f"`{parameter.name}`, the ToolContext, must be the first parameter")
    hint = _resolve(parameter, namespace)
    if note:
        hint = Annotated[hint, msgspec.Meta(description=note)]
    default = parameter.default
    if default is Parameter.empty:
        default = msgspec.NODEFAULT
    elif type(default).__hash__ is None:
        default = msgspec.field(default_factory=lambda: copy.deepcopy(parameter.default))
    return parameter.name, hint, default


def _resolve(parameter: Parameter, namespace: dict[str, Any]) -> Any:
    if parameter.annotation is Parameter.empty:
        return Any
    # One hint at a time: the return type and the context need not be importable.
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        hint = get_type_hints(holder, namespace, include_extras=True)["hint"]
        msgspec.json.schema(hint)
    except NameError as error:
        raise TypeError(
            f"in the type of `{parameter.name}`, {error}; define or import it at the top level of the module"
        ) from None
    except TypeError as error:
        raise TypeError(
            f"the type of `{parameter.name}` has no JSON form; use str, numbers, bool, list, dict, Literal, "
            f"an enum, a dataclass or a msgspec.Struct ({error})"
        ) from None
    return hint


def _schema(arguments: type[msgspec.Struct]) -> dict[str, Any]:
    # Providers want an object at the top, where msgspec puts a reference.
    definitions = msgspec.json.schema(arguments)["$defs"]
    schema: dict[str, Any] = definitions.pop(arguments.__name__)
    del schema["title"]
    return schema | {"$defs": definitions} if definitions else schema


def _split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The docstring without its `Args:` section, and what that section says of each parameter."""
    section = _ARGS_SECTION.search(docstring + "\n")
    if not section:
        return docstring, {}
    entries = _ARGS_ENTRY.findall(textwrap.dedent(section[1]))
    rest = docstring[: section.start()] + docstring[section.end() :]
    return rest.strip(), {name: " ".join(note.split()) for name, note in entries}
