"""A tool's `approval=` function, which decides for each call whether a person must allow it."""

import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any

Predicate = Callable[..., object]


class ApprovalRule:
    """The function takes the context first if it wants it, and then any of the tool's arguments by name."""

    def __init__(self, function: Predicate, tool: str, arguments: Collection[str]) -> None:
        subject = f"the approval function of tool {tool!r}"
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{subject} must not be async; to wait for something, use a plugin's before_tool")
        parameters = list(inspect.signature(function).parameters.values())
        by_position = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)
        first = parameters[0] if parameters else None
        self._takes_context = first is not None and first.kind in by_position and first.name not in arguments
        self._function = function
        self._takes_all = any(each.kind is Parameter.VAR_KEYWORD for each in parameters)
        named = [
            each
            for each in parameters[self._takes_context :]
            if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        ]
        for each in named:
            if each.name not in arguments and each.default is Parameter.empty:
                known = ", ".join(arguments) or "none"
                raise TypeError(f"{subject} takes {each.name!r}, which is not among its arguments: {known}")
        self._names = {each.name for each in named}

    def prompt(self, context: Any, arguments: Mapping[str, object], default: str) -> str:
        """What to ask, or "" to run unasked. None asks, since it most likely means a forgotten `return`."""
        given = {name: value for name, value in arguments.items() if self._takes_all or name in self._names}
        verdict = self._function(*[context][: self._takes_context], **given)
        if isinstance(verdict, str):
            return verdict
        return default if verdict is None or verdict else ""
