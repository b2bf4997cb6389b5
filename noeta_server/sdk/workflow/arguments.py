"""Telling whether two calls of a step have the same arguments."""

import dataclasses
import hashlib
import inspect
import math
import os
import typing
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract import non_finite
from noeta_server.sdk.functions import resolve

_SHORT_DIGITS = 8
_DEEPEST = 20
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


class FunctionInfo(NamedTuple):
    name: str
    signature: inspect.Signature | None
    # Any if it declares nothing.
    returns: Any
    # The names of its parameters, if each of them can be given by position.
    positional: tuple[str, ...] | None
    is_async: bool


_FUNCTIONS: WeakKeyDictionary[object, FunctionInfo] = WeakKeyDictionary()
_METHODS: WeakKeyDictionary[object, FunctionInfo] = WeakKeyDictionary()


def info_of(function: Callable[..., Any]) -> FunctionInfo:
    if not isinstance(function, (FunctionType, MethodType)):
        return _inspect(function)
    known, key = (_METHODS, function.__func__) if isinstance(function, MethodType) else (_FUNCTIONS, function)
    if (info := known.get(key)) is None:
        info = known[key] = _inspect(function)
    return info


def _inspect(function: Callable[..., Any]) -> FunctionInfo:
    name, signature, returns = getattr(function, "__qualname__", type(function).__qualname__), None, Any
    if name.endswith("<lambda>"):
        # Lambdas are told apart by the names that they use.
        code = function.__code__
        name += f"({', '.join(code.co_names + code.co_freevars)})"
    with suppress(ValueError, TypeError):
        signature = inspect.signature(function)
    if (
        signature is not None
        and not inspect.isclass(function)
        and signature.return_annotation is not signature.empty
    ):
        with suppress(Exception):
            returns = resolve(signature.return_annotation, function, constraints=False)
    parameters = signature.parameters if signature is not None else {}
    by_position = all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters.values())
    positional = tuple(parameters) if by_position else None
    return FunctionInfo(name, signature, returns, positional, inspect.iscoroutinefunction(function))


def bind(info: FunctionInfo, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments by parameter, defaults included. If they do not fit, the call itself will say so."""
    if info.positional is not None and len(args) == len(info.positional) and not kwargs:
        return dict(zip(info.positional, args, strict=True))
    if info.signature is not None:
        with suppress(TypeError):
            bound = info.signature.bind_partial(*args, **kwargs)
            bound.apply_defaults()
            return bound.arguments
    return {str(position): value for position, value in enumerate(args, 1)} | kwargs


def write_digests(start: pb.StepStarted, arguments: Mapping[str, Any]) -> None:
    """Give the record one digest of all the arguments and a short one of each."""
    each, short = {}, start.arguments
    for name in sorted(arguments):
        each[name] = digest = hashlib.sha256(_canonical(arguments[name])).hexdigest()
        short[name] = digest[:_SHORT_DIGITS]
    start.digest = hashlib.sha256(repr(each).encode()).hexdigest()[:32]


def unbound_digest(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str | None:
    """The digest that steps with no call number were stored with. None if it could not have been made."""
    arguments = [args, kwargs]
    try:
        text = _encode_sorted(arguments)
    except Exception:
        return None
    if b"null" in text and non_finite.may_hold(arguments):
        names: list[str] = []
        non_finite.replaced(arguments, lambda name, path: names.append(f"{path}={name}"), "deterministic")
        text += " ".join(names).encode()
    return hashlib.sha256(text).hexdigest()[:32]


def without_defaults(value: Any, depth: int = 0) -> Any:
    """A value as those steps saw it: a dataclass that was read from JSON lacked its defaulted fields."""
    if depth > _DEEPEST:
        return value
    if type(value) in (list, tuple):
        return type(value)(without_defaults(each, depth + 1) for each in value)
    if type(value) is dict:
        return {key: without_defaults(each, depth + 1) for key, each in value.items()}
    if isinstance(value, type) or not dataclasses.is_dataclass(value) or not hasattr(value, "__dict__"):
        return value
    bare = object.__new__(type(value))
    for field in dataclasses.fields(value):
        each = getattr(value, field.name, field.default)
        if not (type(each) is type(field.default) and each == field.default):
            vars(bare)[field.name] = without_defaults(each, depth + 1)
    return bare


def _canonical(value: object) -> bytes:
    """Equal for equal values in any process, whatever the order of their dicts and sets."""
    try:
        text = _encode_sorted(value)
        is_exact = b"null" not in text or not non_finite.may_hold(value)
    except Exception:
        is_exact = False
    return text if is_exact else _spelt_out(value, ()).encode(errors="surrogatepass")


def _spelt_out(value: Any, inside: tuple[int, ...]) -> str:
    if (
        value is None
        or type(value) in (str, int, bool, bytes)
        or (type(value) is float and not math.isfinite(value))
    ):
        return repr(value)
    if id(value) in inside:
        return "..."
    inside += (id(value),)
    try:
        if isinstance(value, Mapping):
            pairs = (f"{_spelt_out(key, inside)}:{_spelt_out(each, inside)}" for key, each in value.items())
            return "{" + ",".join(sorted(pairs)) + "}"
        if isinstance(value, Set):
            return "{" + ",".join(sorted(_spelt_out(each, inside) for each in value)) + "}"
        if isinstance(value, list | tuple):
            return "[" + ",".join(_spelt_out(each, inside) for each in value) + "]"
        return _spelt_out_object(value, inside)
    except Exception:
        return f"<{type(value).__qualname__}>"


def _spelt_out_object(value: Any, inside: tuple[int, ...]) -> str:
    kind: Any = type(value)
    if dataclasses.is_dataclass(kind) or isinstance(value, msgspec.Struct):
        names = getattr(value, "__struct_fields__", None) or [
            field.name for field in dataclasses.fields(value)
        ]
        return _spelt_out({name: getattr(value, name) for name in names}, inside)
    with suppress(TypeError):
        return _encode_sorted(value).decode()
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"<{value.__qualname__}>"
    # An object that is equal only to itself, such as a connection, is a new one on every replay.
    if kind.__eq__ is object.__eq__:
        return f"<{kind.__qualname__}>"
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if hasattr(value, "tolist"):
        return _spelt_out(value.tolist(), inside)
    if hasattr(value, "model_dump"):
        return _spelt_out(dict(value), inside)
    # This is how pickle and copy take a value apart.
    _, arguments, *state = value.__reduce_ex__(2)
    return _spelt_out(
        [arguments, *(list(each) if isinstance(each, typing.Iterator) else each for each in state)], inside
    )
