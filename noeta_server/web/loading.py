"""Importing a large library when it is first needed, while the store goes on committing."""

import asyncio
from importlib import import_module
from types import ModuleType


async def import_on_thread(name: str) -> ModuleType:
    return await asyncio.to_thread(_import, name)


def _import(name: str) -> ModuleType:
    try:
        return import_module(name)
    except StopIteration as error:
        # A future cannot hold this exception, so whoever awaits the thread would wait for ever.
        raise ImportError(f"Importing {name} raised StopIteration") from error
