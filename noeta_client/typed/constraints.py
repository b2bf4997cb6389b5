"""Finds a constraint that cannot apply to its type, such as a length on an int.

Pydantic accepts one when it builds a validator, and then raises TypeError for every value.
"""

import datetime
import decimal
import uuid
from collections.abc import Iterator
from typing import Any

# A value for each kind of pydantic's core schemas that always gives the same type.
_SAMPLES: dict[str, object] = {
    "int": 1,
    "float": 1.0,
    "decimal": decimal.Decimal(1),
    "bool": True,
    "str": "a",
    "bytes": b"a",
    "list": [],
    "tuple": (),
    "set": set(),
    "frozenset": frozenset(),
    "dict": {},
    "typed-dict": {},
    "date": datetime.date.min,
    "time": datetime.time.min,
    "datetime": datetime.datetime.min,
    "timedelta": datetime.timedelta(1),
    "uuid": uuid.UUID(int=1),
}


def refuse_inapplicable(schema: Any) -> None:
    """Raise TypeError if a core schema, or any inside it, has such a constraint."""
    if isinstance(schema, list | tuple):
        for each in schema:
            refuse_inapplicable(each)
    elif isinstance(schema, dict):
        _check(schema)
        for key, each in schema.items():
            # A default is the user's own data, whereas a field that is named "default" has a schema.
            if not (key == "default" and schema.get("type") == "default"):
                refuse_inapplicable(each)


def _check(schema: dict[str, Any]) -> None:
    if schema.get("type") == "chain" and "pattern" in schema["steps"][-1].get("schema", {}):
        for kind, sample in _samples(schema["steps"][0]):
            if not isinstance(sample, str | bytes):
                raise TypeError(f"the constraint `pattern` cannot apply to {kind}")
    elif name := _constraint_name(schema):
        for kind, sample in _samples(schema["schema"]):
            # Of a class, all that is known is that it has no length.
            if type(sample) is object and not name.endswith("_length"):
                continue
            try:
                schema["function"]["function"](sample)
            except TypeError:
                raise TypeError(f"the constraint `{name}` cannot apply to {kind}") from None
            except ValueError:
                # The constraint applies, and the sample happens not to meet it.
                continue


def _constraint_name(schema: dict[str, Any]) -> str:
    """The constraint that pydantic checks in a function of its own after this schema's inner one, if any."""
    function = schema["function"]["function"] if schema.get("type") == "function-after" else None
    module = getattr(getattr(function, "func", None), "__module__", None) or ""
    return next(iter(getattr(function, "keywords", ())), "") if module.startswith("pydantic.") else ""


def _samples(schema: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """The name and a value of each type that the schema is known to give. A user's validator may give any."""
    kind = schema["type"]
    if kind in _SAMPLES:
        yield kind, _SAMPLES[kind]
    elif kind == "literal":
        yield from ((type(each).__name__, each) for each in schema["expected"] if each is not None)
    elif kind == "union":
        for each in schema["choices"]:
            yield from _samples(each[0] if isinstance(each, tuple) else each)
    elif kind == "nullable" or _constraint_name(schema):
        yield from _samples(schema["schema"])
    elif kind in ("model", "dataclass") and not hasattr(schema["cls"], "__len__"):
        yield schema["cls"].__name__, object()
