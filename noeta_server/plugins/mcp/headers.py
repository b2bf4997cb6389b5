"""Checking HTTP headers, and working out those of one task."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping

from noeta_server.sdk.context import ToolContext

TaskHeaders = Callable[[ToolContext], Mapping[str, str] | Awaitable[Mapping[str, str]]]

_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def checked_headers(headers: object) -> dict[str, str]:
    """Raises ValueError, whose text never quotes a header."""
    if not isinstance(headers, Mapping):
        raise ValueError("headers must be a dict; a function of the task goes in task_headers")
    for name, value in headers.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise ValueError("a header's name must be one word of ASCII")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise ValueError(f"the value of the header {name} must be one line of ASCII")
    # In lower case, a task's header replaces a shared one however either is spelt.
    return {name.lower(): value.strip() for name, value in headers.items()}


async def headers_of_task(function: TaskHeaders, ctx: ToolContext) -> dict[str, str]:
    given = function(ctx)
    headers = await given if inspect.isawaitable(given) else given
    if not isinstance(headers, Mapping):
        raise ValueError(f"it must return a dict, not {type(headers).__name__}")
    return checked_headers(headers)
