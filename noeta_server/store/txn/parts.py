"""Splitting large work into short transactions, so that other writes commit in between."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from noeta_client.contract.limits import MIB
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.writer import Writer

_T = TypeVar("_T")

# What one part may write or delete. A task has a wide row and many indexes, so it counts as several rows.
PART_ROWS, PART_BYTES, PART_TASKS = 2048, 4 * MIB, 256


class Parts:
    """Submits parts one at a time, so that a transaction has at most one however many operations are under
    way.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._turn = asyncio.Lock()

    async def submit(self, part: Callable[[Batch], _T]) -> _T:
        async with self._turn:
            return await self._writer.submit(part)


class Room:
    """The rows and bytes that one part has left. The last row that it takes may overfill it."""

    def __init__(self, rows: int = PART_ROWS) -> None:
        self._rows, self._bytes = rows, PART_BYTES

    @property
    def full(self) -> bool:
        return self._rows <= 0 or self._bytes <= 0

    def take(self, size: int, rows: int = 1) -> bool:
        """Use up room for a row. Returns False, and uses none, if the part is already full."""
        if self.full:
            return False
        self._rows -= rows
        self._bytes -= size
        return True


def in_parts(items: Iterable[_T], size_of: Callable[[_T], int], rows: int = PART_ROWS) -> Iterator[list[_T]]:
    some: list[_T] = []
    room = Room(rows)
    for item in items:
        some.append(item)
        room.take(size_of(item))
        if room.full:
            yield some
            some, room = [], Room(rows)
    if some:
        yield some
