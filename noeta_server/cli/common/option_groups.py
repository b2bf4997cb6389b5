"""Lets several commands take the same options, which Typer reads only from a function's signature."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


def with_options(group: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The command's first parameter receives a `group`, a dataclass whose fields are its options."""
    shared = inspect.signature(group).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def gather(**given: Any) -> None:
            options = group(**{name: given.pop(name) for name in shared})
            command(options, **given)

        _, *own = inspect.signature(command).parameters.values()
        every = [*shared.values(), *own]
        gather.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        gather.__annotations__ = {each.name: each.annotation for each in every}
        return gather

    return decorate
