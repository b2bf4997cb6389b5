"""Looks inside a type hint, to learn which library can enforce all that it says."""

import dataclasses
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from typing_extensions import is_typeddict

_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core", "annotated_types")


def is_record(kind: object) -> bool:
    """Whether it is a dataclass or a TypedDict."""
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or is_typeddict(kind))


def is_struct(kind: object) -> bool:
    """Whether it is a class with fields that msgspec can build and pydantic cannot."""
    return isinstance(kind, type) and (issubclass(kind, msgspec.Struct) or hasattr(kind, "__attrs_attrs__"))


def is_pydantic(part: object) -> bool:
    """Whether it is a class or a constraint that only pydantic understands."""
    kind = part if isinstance(part, type) else type(part)
    return any(
        hasattr(kind, name) for name in ("__get_pydantic_core_schema__", "__pydantic_fields__")
    ) or any(base.__module__.partition(".")[0] in _PYDANTIC_PACKAGES for base in kind.__mro__)


def is_field(part: object) -> bool:
    """Whether it is the result of pydantic's `Field(...)`."""
    return is_pydantic(part) and hasattr(part, "default_factory")


def field_hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)


def aliased(hint: Any) -> Any:
    """What a NewType or a `type` statement stands for, or else None."""
    return getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None)


def parts(hint: Any, *, into_pydantic: bool = True) -> Iterator[Any]:
    """The hint and every type and constraint inside it, through the fields of classes too."""
    seen, waiting = {}, [hint]
    while waiting:
        if id(part := waiting.pop()) not in seen:
            # Holding the part keeps its id from being used again.
            seen[id(part)] = part
            yield part
            if into_pydantic or not is_pydantic(part):
                waiting += _inside(part)


def _inside(hint: Any) -> list[Any]:
    if (origin := get_origin(hint)) is not None:
        return [] if origin is Literal else [*get_args(hint), *([] if origin is Annotated else [origin])]
    if not isinstance(hint, type):
        return [inner] if (inner := aliased(hint)) else []
    if (fields := getattr(hint, "__pydantic_fields__", None)) is not None:
        return [part for field in fields.values() for part in (field.annotation, *field.metadata)]
    if not (is_record(hint) or is_struct(hint) or (issubclass(hint, tuple) and hasattr(hint, "_fields"))):
        return []
    defaults = [
        *getattr(hint, "__struct_defaults__", ()),
        *getattr(hint, "_field_defaults", {}).values(),
        *(field.default for field in getattr(hint, "__dataclass_fields__", {}).values()),
    ]
    declared = [each for each in field_hints(hint).values() if get_origin(each) is not typing.ClassVar]
    return [*declared, *filter(is_field, defaults)]


def suits_msgspec(hint: Any) -> bool:
    """Whether msgspec can read it without ignoring a constraint."""
    if any(map(is_pydantic, parts(hint, into_pydantic=False))):
        return False
    try:
        msgspec.json.schema(hint)
    except TypeError:
        return False
    # Msgspec describes a class that it cannot read, such as Path, if that is a key or has a description.
    return not _holds_custom_type(msgspec.inspect.type_info(hint), set())


def _holds_custom_type(node: object, seen: set[int]) -> bool:
    if isinstance(node, tuple):
        return any(_holds_custom_type(each, seen) for each in node)
    if id(node) in seen or not isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field):
        return False
    seen.add(id(node))
    return isinstance(node, msgspec.inspect.CustomType) or any(
        _holds_custom_type(each, seen) for each in msgspec.structs.astuple(node)
    )
