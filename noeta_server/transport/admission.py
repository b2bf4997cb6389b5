"""Back-pressure: how many calls of each kind a server takes on at once."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from google.protobuf.descriptor import MethodDescriptor

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_client.errors import Overloaded, Unavailable
from noeta_server.transport.buffers import BufferPool

# Refusing these would cost runners their tasks, and so add to the load.
_ALWAYS = ("Renew", "Release")
_STREAMS = ("Watch", "WatchInboxes", "Claim", "ClaimStream", "AppendStream")
_READS = ("Get", "List", "Events", "Explain", "Verify", "Export", "Describe")
# The total of large responses that clients have yet to take.
RESPONSE_BYTES = 128 * MIB
_STALLED_S = 5.0


@dataclass(frozen=True)
class Limits:
    """Each holds for clients and for runners apart, so that clients cannot crowd out work under way."""

    writes: int = 10_000
    write_bytes: int = 256 * MIB
    # Reads have an allowance of their own, of the same size.
    streams: int = 20_000
    uploads: int = 8


class Pool:
    def __init__(self, what: str, most: int, most_bytes: int) -> None:
        self._what, self._most, self._most_bytes = what, most, most_bytes
        self._count = self._bytes = 0
        self.empty = asyncio.Event()
        self.empty.set()

    def take(self, count: int, size: int) -> None:
        if self._count + count > self._most:
            raise Overloaded(f"The server is at its limit of {self._most} {self._what}; try again shortly")
        # A request alone is always let in, or one past the bound could never be served.
        if self._count and self._bytes + size > self._most_bytes:
            raise Overloaded(
                f"The server is at its limit of {self._most_bytes} bytes of {self._what}; try again shortly"
            )
        self._count += count
        self._bytes += size
        self.empty.clear()

    def give_back(self, count: int, size: int) -> None:
        self._count -= count
        self._bytes -= size
        if not self._count:
            self.empty.set()


def _slow_requests(limits: Limits) -> Pool:
    return Pool("requests that are slow to arrive", limits.uploads, limits.write_bytes)


class _Pools:
    def __init__(self, limits: Limits) -> None:
        self.writes = Pool("queued writes", limits.writes, limits.write_bytes)
        self.reads = Pool("reads", limits.streams, limits.write_bytes)
        self.streams = Pool("open streams", limits.streams, limits.write_bytes)
        self.uploads = Pool("uploads", limits.uploads, limits.write_bytes)
        self.slow = _slow_requests(limits)

    def of(self, method: MethodDescriptor) -> Pool:
        if method.name in _STREAMS:
            return self.streams
        if method.client_streaming:
            return self.uploads
        return self.reads if method.name.startswith(_READS) else self.writes


class Admission:
    def __init__(self, limits: Limits) -> None:
        self._clients, self._runners = _Pools(limits), _Pools(limits)
        self._responses = BufferPool("responses that wait for their readers", RESPONSE_BYTES, _STALLED_S)
        self.slow_without_token = _slow_requests(limits)
        self.closed = False

    def gate(self, method: MethodDescriptor) -> "Gate":
        for_runners = method.containing_service.name == "ClaimService"
        pools = self._runners if for_runners else self._clients
        pool = None if method.name in _ALWAYS else pools.of(method)
        # A runner's response reports a commit or hands over claims, so it is never refused.
        return Gate(self, pools, pool, None if for_runners else self._responses)

    async def close(self, patience_s: float) -> None:
        """Refuse new calls, and wait for the writes that were let in to be answered."""
        self.closed = True
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                await self._clients.writes.empty.wait()
                await self._runners.writes.empty.wait()


@dataclass(frozen=True)
class Gate:
    """The way in for one method."""

    admission: Admission
    pools: _Pools
    pool: Pool | None
    responses: BufferPool | None


class Ticket:
    """What one call holds, until its `with` block ends."""

    __slots__ = ("_following", "_gate", "_held", "_unanswered")

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._held: dict[Pool, tuple[int, int]] = {}

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *_: object) -> None:
        for pool, held in self._held.items():
            pool.give_back(*held)

    def admit(self, size: int, count: int, following: set[int]) -> None:
        """A batch counts as its requests, which `following` names by index.

        Writes that follow their tasks take their streams now, so that a refusal has written nothing.
        """
        gate = self._gate
        self._unanswered, self._following = set(range(count)), following
        if gate.pool is None:
            return
        if gate.admission.closed:
            raise Unavailable("The server is stopping; call again")
        self._take(gate.pool, count, size)
        if following and gate.pool is gate.pools.writes:
            self._take(gate.pools.streams, len(following), 0)

    def answered(self, response: object) -> None:
        """A write's first response acknowledges it, though its stream may stay open."""
        pools = self._gate.pools
        if not isinstance(response, pb.CreateBatchResponse):
            self._keep(pools.writes, 0)
            return
        # Each create of a batch gives back its own places: a slow one keeps no other's, and loses none.
        for update in response.updates:
            self._unanswered.discard(update.index)
            if update.HasField("failure") or update.response.HasField("outcome"):
                self._following.discard(update.index)
        self._keep(pools.writes, len(self._unanswered))
        self._keep(pools.streams, len(self._following))

    def _keep(self, pool: Pool, count: int) -> None:
        """The bytes go with the last place."""
        held, size = self._held.get(pool, (0, 0))
        if count < held:
            pool.give_back(held - count, 0 if count else size)
            self._held[pool] = count, size if count else 0

    def _take(self, pool: Pool, count: int, size: int) -> None:
        pool.take(count, size)
        self._held[pool] = count, size
