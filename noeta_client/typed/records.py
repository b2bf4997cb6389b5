"""Makes up for two things that msgspec does not do when it reads dataclasses and TypedDicts."""

import dataclasses
from typing import Any

import msgspec
from msgspec import inspect


def refuse_unknown_fields(given: Any, kind: Any, path: str) -> None:
    """Raises ValueError. `given` is plain JSON that msgspec has already accepted as `kind`."""
    if not isinstance(given, dict | list):
        return
    if isinstance(kind, inspect.Metadata):
        refuse_unknown_fields(given, kind.type, path)
    elif isinstance(kind, inspect.UnionType):
        # Only tagged Structs can make two members of a union look alike.
        for member in kind.types:
            if _has_tag(given, member):
                refuse_unknown_fields(given, member, path)
    elif isinstance(given, dict):
        fields = {field.encode_name: field.type for field in getattr(kind, "fields", ())}
        for key, each in given.items():
            if key not in fields and isinstance(kind, inspect.DataclassType | inspect.TypedDictType):
                raise ValueError(f"Object contains unknown field `{key}` - at `{path}`")
            refuse_unknown_fields(each, fields.get(key, getattr(kind, "value_type", None)), f"{path}.{key}")
    else:
        for index, (each, item) in enumerate(zip(given, _item_types(kind, len(given)), strict=False)):
            refuse_unknown_fields(each, item, f"{path}[{index}]")


def _has_tag(given: Any, kind: Any) -> bool:
    if not isinstance(kind, inspect.StructType) or kind.tag_field is None:
        return True
    return given[:1] == [kind.tag] if isinstance(given, list) else given.get(kind.tag_field) == kind.tag


def _item_types(kind: Any, count: int) -> list[Any]:
    if isinstance(kind, inspect.CollectionType):
        return [kind.item_type] * count
    if isinstance(kind, inspect.NamedTupleType):
        return [field.type for field in kind.fields]
    if isinstance(kind, inspect.StructType) and kind.array_like:
        return [None] * (kind.tag is not None) + [field.type for field in kind.fields]
    return list(getattr(kind, "item_types", ()))


def store_defaults(value: Any, seen: set[int]) -> None:
    """Give each dataclass inside the value its defaulted fields, so that `vars()` shows them."""
    if isinstance(value, str | int | float | type) or id(value) in seen:
        return
    seen.add(id(value))
    inside: Any = ()
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
        for name, each in fields.items():
            getattr(value, "__dict__", {}).setdefault(name, each)
        inside = fields.values()
    elif isinstance(value, msgspec.Struct):
        inside = msgspec.structs.astuple(value)
    elif isinstance(value, dict):
        inside = value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        inside = value
    for each in inside:
        store_defaults(each, seen)
