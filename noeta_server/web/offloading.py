"""Keeping the work on large messages off the event loop, which the store shares."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

# Dense JSON of this size holds the loop for a few tens of milliseconds at most.
_INLINE_BYTES = 16 * 1024


async def on_thread_if_large(size: int, work: Callable[..., _T], *arguments: object) -> _T:
    """Call `work`, whose time grows with a message of this size."""
    return work(*arguments) if size <= _INLINE_BYTES else await asyncio.to_thread(work, *arguments)
