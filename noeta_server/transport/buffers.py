"""A bound on the bytes that a server holds while it waits for its peers to send or to read."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from noeta_client.contract.limits import MIB
from noeta_client.errors import Overloaded

# Anything this small is not counted, so small messages flow however full a pool is. The limits on
# connections and streams bound their total.
SMALL_BYTES = 16 * 1024
_LONGEST_WAIT_S = 5.0
# How often the first caller in the queue looks for peers that have become stalled.
_RECHECK_S = 0.1


class BufferPool:
    """A limit on the bytes that calls hold in memory.

    A peer that makes no progress for `stalled_s` is disconnected as soon as another caller needs its bytes.
    """

    def __init__(self, what: str, most_bytes: int, stalled_s: float) -> None:
        self._what, self._most_bytes, self._stalled_s = what, most_bytes, stalled_s
        self._bytes = 0
        # Since when each reservation has waited for its peer, and how to cut that peer off; oldest first.
        self.waiting: dict[Reservation, tuple[float, Callable[[], None]]] = {}
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    def refusal(self) -> Overloaded:
        limit = f"{self._most_bytes // MIB} MiB of {self._what}"
        return Overloaded(f"The server is at its limit of {limit}; try again shortly")

    def try_take(self, size: int) -> bool:
        """Take the bytes if there is room.

        This fails while others are queued, so that they are not starved.
        """
        return not self._queue.locked() and self._take(size)

    async def take(self, size: int) -> None:
        """Wait in the queue for room, and raise Overloaded if none comes within a few seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_S), self._queue:
                while not self._take(size):
                    self._freed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_RECHECK_S):
                            await self._freed.wait()
                return
        raise self.refusal()

    def give_back(self, size: int) -> None:
        self._bytes -= size
        self._freed.set()

    def _take(self, size: int) -> bool:
        # An empty pool takes any size, or a message past the limit could never be sent.
        while self._bytes and self._bytes + size > self._most_bytes:
            if not self._evict_oldest():
                return False
        self._bytes += size
        return True

    def _evict_oldest(self) -> bool:
        if not self.waiting:
            return False
        reservation, (since, cut_off) = next(iter(self.waiting.items()))
        if asyncio.get_running_loop().time() - since < self._stalled_s:
            return False
        reservation.release()
        cut_off()
        return True


class Reservation:
    """One call's bytes in a pool. They are given back by `release`, or when its `with` block ends."""

    def __init__(self, pool: BufferPool) -> None:
        self._pool = pool
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def try_reserve(self, size: int) -> bool:
        """Hold at least `size` bytes, if there is room at once."""
        if size > max(self.size, SMALL_BYTES):
            if not self._pool.try_take(size - self.size):
                return False
            self.size = size
        return True

    def reserve_now(self, size: int) -> None:
        """Reserve room for bytes that are already in memory, or raise Overloaded if there is none."""
        if not self.try_reserve(size):
            raise self._pool.refusal()

    async def reserve(self, size: int) -> None:
        """Reserve room for bytes that are not yet in memory.

        Wait briefly for it, and then raise Overloaded.
        """
        if not self.try_reserve(size):
            self.release()
            await self._pool.take(size)
            self.size = size

    def shrink(self, size: int) -> None:
        if size < self.size:
            self._pool.give_back(self.size - size)
            self.size = size

    def release(self) -> None:
        self._pool.waiting.pop(self, None)
        self.shrink(0)

    @contextmanager
    def waiting_for_peer(self, cut_off: Callable[[], None]) -> Iterator[None]:
        """Wraps one step of a transfer. If the pool needs the bytes back meanwhile, it calls `cut_off`."""
        if self.size:
            self._pool.waiting[self] = asyncio.get_running_loop().time(), cut_off
        try:
            yield
        finally:
            self._pool.waiting.pop(self, None)
