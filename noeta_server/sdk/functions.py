"""Looks into the functions that users give as tools, steps and workflows."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, get_type_hints


def unwrap(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """What a `functools.partial` holds counts among the arguments."""
    while isinstance(function, functools.partial):
        args, kwargs = (*function.args, *args), function.keywords | kwargs
        function = function.func
    return function, args, kwargs


def resolve(annotation: Any, function: Callable[..., Any], *, constraints: bool = True) -> Any:
    """One of the function's hints, since the others need not be importable. Raises NameError."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    return get_type_hints(holder, namespace, include_extras=constraints)["hint"]


def needs_instance(function: Callable[..., Any]) -> bool:
    """Whether it is a method as its class holds it, with no `self` yet."""
    if not inspect.isfunction(function):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    first = next(iter(inspect.signature(function).parameters), None)
    return bool(owner) and not owner.endswith("<locals>") and first in ("self", "cls")
