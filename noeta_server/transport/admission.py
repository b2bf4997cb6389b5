"""Back-pressure: how many calls of each kind a server takes on at once."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from noeta_client.contract.limits import MIB
from noeta_client.errors import Overloaded, Unavailable
from noeta_server.transport.buffers import BufferPool
from noeta_server.transport.traffic import Kind, Traffic

# This limits the total size of the large responses that clients have yet to read.
RESPONSE_BYTES = 128 * MIB
_STALLED_S = 5.0


@dataclass(frozen=True)
class Limits:
    """Each limit applies to clients and to runners separately."""

    writes: int = 10_000
    write_bytes: int = 256 * MIB
    # The same number also limits reads, which are counted separately.
    streams: int = 20_000
    uploads: int = 8


class Pool:
    """A limit on calls and their bytes, which one namespace may use in full while it is alone.

    Open calls cannot be taken back, so when the pool is full, a namespace that has less than an equal share
    is still let in. That draws on a reserve as large as the limit, of which it may hold as much as it leaves.
    """

    def __init__(self, what: str, most: int, most_bytes: int) -> None:
        self._what, self._most, self._most_bytes = what, most, most_bytes
        self._count = self._bytes = 0
        # The count and the bytes of each namespace that holds any.
        self._held: dict[str, tuple[int, int]] = {}
        self.empty = asyncio.Event()
        self.empty.set()

    def take(self, count: int, size: int, namespace: str = "") -> None:
        own, own_bytes = self._held.get(namespace, (0, 0))
        sharers = len(self._held) + (not own)
        if not _fits(own + count, self._count + count, self._most, sharers):
            raise Overloaded(f"The server is at its limit of {self._most} {self._what}; try again shortly")
        # An empty pool takes any request. Otherwise one that exceeds the byte limit could never be served.
        if self._count and not _fits(own_bytes + size, self._bytes + size, self._most_bytes, sharers):
            raise Overloaded(
                f"The server is at its limit of {self._most_bytes} bytes of {self._what}; try again shortly"
            )
        if count:
            self._count += count
            self._bytes += size
            self._held[namespace] = own + count, own_bytes + size
            self.empty.clear()

    def give_back(self, count: int, size: int, namespace: str = "") -> None:
        self._count -= count
        self._bytes -= size
        own, own_bytes = self._held.pop(namespace, (0, 0))
        if own > count:
            self._held[namespace] = own - count, own_bytes - size
        if not self._count:
            self.empty.set()


def _fits(own: int, total: int, most: int, sharers: int) -> bool:
    return total <= most or (own * sharers <= most and own <= 2 * most - total)


def _slow_requests(limits: Limits) -> Pool:
    return Pool("requests that are slow to arrive", limits.uploads, limits.write_bytes)


class _Pools:
    def __init__(self, limits: Limits) -> None:
        self.writes = Pool("queued writes", limits.writes, limits.write_bytes)
        self.reads = Pool("reads", limits.streams, limits.write_bytes)
        self.streams = Pool("open streams", limits.streams, limits.write_bytes)
        self.uploads = Pool("uploads", limits.uploads, limits.write_bytes)
        self.slow = _slow_requests(limits)

    def of(self, kind: Kind) -> Pool | None:
        return {
            Kind.READ: self.reads,
            Kind.WRITE: self.writes,
            Kind.STREAM: self.streams,
            Kind.UPLOAD: self.uploads,
            Kind.UNLIMITED: None,
        }[kind]


class Admission:
    def __init__(self, limits: Limits) -> None:
        self._clients, self._runners = _Pools(limits), _Pools(limits)
        self._responses = BufferPool("responses that wait for their readers", RESPONSE_BYTES, _STALLED_S)
        self.slow_without_token = _slow_requests(limits)
        self.closed = False

    def limits_for(self, traffic: Traffic) -> "MethodLimits":
        pools = self._runners if traffic.from_runners else self._clients
        # A runner's response reports a commit or hands over claims, so it is never refused.
        responses = None if traffic.from_runners else self._responses
        return MethodLimits(self, traffic, pools, pools.of(traffic.kind), responses)

    async def close(self, timeout_s: float) -> None:
        """Refuse new calls, and wait for the writes that were let in to be answered."""
        self.closed = True
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._clients.writes.empty.wait()
                await self._runners.writes.empty.wait()


@dataclass(frozen=True)
class MethodLimits:
    """The pools that the calls of one method draw on."""

    admission: Admission
    traffic: Traffic
    pools: _Pools
    pool: Pool | None
    responses: BufferPool | None


class Permit:
    """The slots that one call holds in the pools, until its `with` block ends."""

    __slots__ = ("_following", "_held", "_limits", "_namespace", "_unanswered")

    def __init__(self, limits: MethodLimits) -> None:
        self._limits = limits
        self._held: dict[Pool, tuple[int, int]] = {}

    def __enter__(self) -> "Permit":
        return self

    def __exit__(self, *_: object) -> None:
        for pool, held in self._held.items():
            pool.give_back(*held, self._namespace)

    def admit(self, size: int, follows: Sequence[bool], namespace: str) -> None:
        """Count the call against its limit, or refuse it. A batch counts once for each of its writes.

        A write that will follow its task also counts as a stream from now on, so that it is never refused
        after it has been made.
        """
        limits, count, self._namespace = self._limits, len(follows), namespace
        following = {index for index, follow in enumerate(follows) if follow}
        self._unanswered, self._following = set(range(count)), following
        if limits.pool is None:
            return
        if limits.admission.closed:
            raise Unavailable("The server is stopping; call again")
        self._take(limits.pool, count, size)
        if following:
            self._take(limits.pools.streams, len(following), 0)

    def answered(self, response: object) -> None:
        """Stop counting a write once its first response has acknowledged it, though its stream stays open."""
        pools, answers = self._limits.pools, self._limits.traffic.answers
        if answers is None:
            self._keep(pools.writes, 0)
            return
        # Each write of a batch stops counting by itself, so a slow one does not keep the others counted.
        for index, is_last in answers(response):
            self._unanswered.discard(index)
            if is_last:
                self._following.discard(index)
        self._keep(pools.writes, len(self._unanswered))
        self._keep(pools.streams, len(self._following))

    def _keep(self, pool: Pool, count: int) -> None:
        """Give back all but `count` of the call's slots. Its bytes are given back with the last slot."""
        held, size = self._held.get(pool, (0, 0))
        if count < held:
            pool.give_back(held - count, 0 if count else size, self._namespace)
            self._held[pool] = count, size if count else 0

    def _take(self, pool: Pool, count: int, size: int) -> None:
        pool.take(count, size, self._namespace)
        self._held[pool] = count, size if count else 0
