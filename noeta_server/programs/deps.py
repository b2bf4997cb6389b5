"""Opening the `deps` of agents and workflows."""

import inspect
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any

from noeta_server.kernel.task.errors import describe
from noeta_server.startup import StartupError


class Deps:
    """Each source is opened once, however many agents name it, and is closed with the stack."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._opened: list[tuple[object, object]] = []

    async def open(self, source: object, owner: str) -> object:
        for known, value in self._opened:
            # A bound method is a new object each time that it is named.
            if known is source or (inspect.ismethod(source) and source == known):
                return value
        try:
            value = await self._enter(source)
        except Exception as error:
            raise StartupError(f"the deps of {owner!r} could not be opened: {describe(error)}") from error
        self._opened.append((source, value))
        return value

    async def _enter(self, source: Any) -> object:
        if inspect.isasyncgenfunction(source):
            source = asynccontextmanager(source)
        elif inspect.isgeneratorfunction(source):
            source = contextmanager(source)
        if inspect.isroutine(source) or isinstance(source, type | partial):
            source = source()
        if isinstance(source, AbstractAsyncContextManager):
            return await self._stack.enter_async_context(source)
        if isinstance(source, AbstractContextManager):
            return self._stack.enter_context(source)
        return await source if inspect.iscoroutine(source) else source
