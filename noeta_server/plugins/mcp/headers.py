"""Working out the HTTP headers of one task."""

import inspect
from collections.abc import Awaitable, Callable, Mapping

from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.headers import checked_headers

TaskHeaders = Callable[[ToolContext], Mapping[str, str] | Awaitable[Mapping[str, str]]]


async def headers_of_task(function: TaskHeaders, ctx: ToolContext) -> dict[str, str]:
    given = function(ctx)
    return checked_headers(await given if inspect.isawaitable(given) else given, "its result")
