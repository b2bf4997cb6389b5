"""Group commit: one transaction takes whatever is waiting, and serves waiting claims before it ends."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from sqlalchemy import Connection

from noeta_client import v1 as pb
from noeta_client.errors import Internal, NoetaError, Unavailable
from noeta_server.store.db.database import Database
from noeta_server.store.txn import clock_steps
from noeta_server.store.txn.batch import Batch, Settings
from noeta_server.store.txn.fair_order import take_fairly
from noeta_server.store.txn.remembered import RememberedRows, StaleRow
from noeta_server.store.txn.wakeups import Wakeups

log = logging.getLogger(__name__)

_T = TypeVar("_T")
# A future, and the result or NoetaError that it gets once the commit is durable.
_Reply = tuple["asyncio.Future[Any]", object]
# Tries a claim: takes the namespace, the request, and whether this is its first try. None means "wait".
ServeClaim = Callable[[Batch, str, pb.ClaimRequest, bool], pb.ClaimResponse | None]

_BATCH_OPERATIONS = 1000
# For this long after writes have had to queue, the writer gathers more before it begins a transaction.
_CROWDED_S = 0.01
_GATHER_TURNS, _GATHER_OPERATIONS = 5, 50
_REPLY_TURNS = 3
_IDLE_S = 0.002
# How often waiting claims look for what no commit announces: due timers and expired leases.
_POLL_S = 0.1


class _Operation(NamedTuple):
    run: Callable[[Batch], object]
    namespace: str
    task_ids: Sequence[str]
    future: "asyncio.Future[Any]"


@dataclass
class _WaitingClaim:
    namespace: str
    request: pb.ClaimRequest
    future: "asyncio.Future[pb.ClaimResponse]"
    new: bool = True
    # The claim has waited as long as it asked to, so its next try is its last.
    expired: bool = False


class Writer:
    def __init__(
        self,
        database: Database,
        wakeups: Wakeups,
        serve_claim: ServeClaim,
        clock: Callable[[], float],
        settings: Settings,
    ) -> None:
        self.clock, self.settings = clock, settings
        self._database, self._wakeups = database, wakeups
        self._serve_claim = serve_claim
        self._loop = asyncio.get_running_loop()
        self._operations: list[_Operation] = []
        self._claims: list[_WaitingClaim] = []
        self._work_waiting = asyncio.Event()
        self._remembered = RememberedRows()
        self._poll_due = False
        self._crowded_until = 0.0
        self._last_ids: Sequence[str] = ()
        self._wrote_at = 0.0
        self._poll_s = min(_POLL_S, settings.lease_s / 8)
        self._closed = False
        self._failing = False
        self._awake_at = database.now()
        self._takeovers_from = clock() + settings.lease_s
        # The time of the last commit. It starts as infinity so that the first commit checks whether the clock
        # was set back while the store was down.
        self._committed_at = math.inf

    async def __aenter__(self) -> Self:
        self._running = asyncio.create_task(self._run())
        self._poll()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        self._timer.cancel()
        self._work_waiting.set()
        await asyncio.shield(self._running)

    @property
    def resumed_at(self) -> float:
        """When the store last started or came back from an outage. Runners could not renew before then."""
        return self._takeovers_from - self.settings.lease_s

    def submit(
        self,
        run: Callable[[Batch], _T],
        namespace: str = "",
        task_ids: Sequence[str] = (),
        *,
        urgent: bool = False,
    ) -> "asyncio.Future[_T]":
        """`run` may be called more than once, but commits once. `task_ids` are loaded ahead of it.

        An `urgent` write goes ahead of the queue. A write that is cancelled before it begins is not made.
        """
        future = self._enqueued()
        place = 0 if urgent else len(self._operations)
        self._operations.insert(place, _Operation(run, namespace, task_ids, future))
        return future

    async def claim(self, namespace: str, request: pb.ClaimRequest) -> pb.ClaimResponse:
        claim = _WaitingClaim(namespace, request, self._enqueued(), expired=request.wait_seconds <= 0)
        for other in self._claims:
            if (
                other.request.runner == request.runner
                and other.namespace == namespace
                and not other.future.done()
            ):
                # A runner waits on one request at a time. It has abandoned the one with the lower number, or
                # the first copy of a resent one, so that one is answered with no tasks.
                unheard = other if other.request.number <= request.number else claim
                _reply(unheard.future, pb.ClaimResponse(now=self.clock()))
        self._claims.append(claim)
        # The writer ends the wait, since a timeout here could drop tasks that a commit is handing over.
        timer = self._loop.call_later(request.wait_seconds, self._expire, claim)
        try:
            return await claim.future
        finally:
            timer.cancel()

    def _enqueued(self) -> "asyncio.Future[Any]":
        if self._closed:
            raise _stopping()
        self._work_waiting.set()
        return self._loop.create_future()

    def _expire(self, claim: _WaitingClaim) -> None:
        claim.expired = True
        self._work_waiting.set()

    def look_for_work(self) -> None:
        """Have waiting claims try again."""
        self._poll_due = True
        self._work_waiting.set()

    def _poll(self) -> None:
        # While the database hangs, abandoned writes must not pile up.
        self._operations = [each for each in self._operations if not each.future.cancelled()]
        self.look_for_work()
        self._timer = self._loop.call_later(self._poll_s, self._poll)

    async def _run(self) -> None:
        while self._operations or not self._closed:
            if not self._operations:
                await self._work_waiting.wait()
            if time.monotonic() < self._crowded_until:
                await self._gather()
            self._work_waiting.clear()
            operations = take_fairly(self._operations, _BATCH_OPERATIONS)
            self._claims = [claim for claim in self._claims if not claim.future.done()]
            poll, self._poll_due = self._poll_due, False
            self._notice_outage()
            if operations or any(poll or claim.new or claim.expired for claim in self._claims):
                await self._commit(operations, self._claims[:], poll)
                if self._operations:
                    self._crowded_until = time.monotonic() + _CROWDED_S
                    # Yield so that the replies go out first. The next transaction would delay them and the
                    # work that they start.
                    for _ in range(_REPLY_TURNS):
                        await asyncio.sleep(0)
        for claim in self._claims:
            _reply(claim.future, _stopping())

    async def _gather(self) -> None:
        """Yield to the event loop while calls keep arriving.

        gRPC delivers only one call every few turns of the loop.
        """
        idle = 0
        while idle < _GATHER_TURNS and 0 < (count := len(self._operations)) < _GATHER_OPERATIONS:
            await asyncio.sleep(0)
            idle = idle + 1 if len(self._operations) == count else 0

    def _notice_outage(self) -> None:
        """Pause takeovers for one lease if the database was down or this process was frozen.

        Runners could not renew during that time. A jump of the clock makes leases look just as old, so it
        counts too.
        """
        before, self._awake_at = self._awake_at, self._database.now()
        if self._failing or abs(self._awake_at - before) > self.settings.lease_s / 2:
            self._takeovers_from = self.clock() + self.settings.lease_s

    async def _commit(self, operations: list[_Operation], waiting: list[_WaitingClaim], poll: bool) -> None:
        futures = [operation.future for operation in operations] + [claim.future for claim in waiting]
        wanted: dict[str, set[str]] = {}
        for operation in operations:
            wanted.setdefault(operation.namespace, set()).update(operation.task_ids)
        # The commit may block the event loop if the store has nothing else to do. That is likely when one
        # task appends repeatedly with no other in between, or when a single write arrives after an idle
        # spell.
        ids, began = operations[0].task_ids if len(operations) == 1 else (), time.perf_counter()
        alone = len(ids) == 1 and (ids == self._last_ids or began - self._wrote_at > _IDLE_S)
        try:
            batch, replies = await self._database.write(
                lambda db: self._apply(db, operations, wanted, waiting, poll), alone=alone
            )
        except StaleRow:
            return await self._commit(operations, waiting, poll)
        except Unavailable as error:
            if not self._failing:
                log.error("%s", error)
            self._failing = True
            replies = [(future, Unavailable(str(error))) for future in futures]
        except Exception:
            if len(futures) > 1:
                return await self._commit_apart(operations, waiting)
            log.exception("A write failed on a fault in the store")
            replies = [(futures[0], Internal("The store failed to make this write; see its log"))]
        else:
            self._failing, self._committed_at = False, batch.now
            if batch.db.lost_track:
                self._remembered.clear()
            else:
                self._remembered.keep(batch.db.tracked)
            for claim in waiting:
                claim.new = False
            try:
                batch.outbox.measure(time.perf_counter() - began)
                batch.outbox.announce(self._wakeups)
            except Exception:
                # The commit stands, and followers also poll. Raising here would stop the writer and hang
                # every later write.
                log.exception("A commit could not be announced")
        if operations:
            self._last_ids, self._wrote_at = ids, time.perf_counter()
        for future, reply in replies:
            _reply(future, reply)
        return None

    async def _commit_apart(self, operations: list[_Operation], waiting: list[_WaitingClaim]) -> None:
        """Run each operation of a failed transaction on its own, so that only the faulty one fails."""
        for operation in operations:
            await self._commit([operation], [], False)
        for claim in waiting:
            await self._commit([], [claim], True)

    def _apply(
        self,
        db: Connection,
        operations: list[_Operation],
        wanted: dict[str, set[str]],
        waiting: list[_WaitingClaim],
        poll: bool,
    ) -> tuple[Batch, list[_Reply]]:
        now = self.clock()
        self._takeovers_from = min(self._takeovers_from, now + self.settings.lease_s)
        batch = Batch(db, now, self.settings, now < self._takeovers_from, self.resumed_at)
        if now < self._committed_at - clock_steps.NOTICED_S:
            clock_steps.move_back(batch)
        self._recall(db, batch, wanted)
        batch.tasks.lock(wanted)
        replies: list[_Reply] = []
        for operation in operations:
            if operation.future.cancelled():
                continue
            try:
                replies.append((operation.future, operation.run(batch)))
            except NoetaError as refusal:
                replies.append((operation.future, refusal))
        for claim in waiting:
            if (poll or batch.outbox.readied or claim.new or claim.expired) and not claim.future.done():
                replies += _serve(self._serve_claim, batch, claim)
        if batch.milestones and self.settings.on_milestones:
            self.settings.on_milestones(batch)
        batch.db.finish()
        return batch, replies

    def _recall(self, db: Connection, batch: Batch, wanted: dict[str, set[str]]) -> None:
        """Give the batch the remembered rows if they are current, or else a lone one that it will check."""
        if not self._database.written_by_others(db) and not batch.db.lost_track:
            batch.tasks.adopt(self._remembered.take(wanted))
        elif not self._database.autocommits:
            self._remembered.clear()
        elif sum(map(len, wanted.values())) == 1 and (rows := self._remembered.take(wanted)):
            batch.db.assume(rows[0])
            batch.tasks.adopt(rows)


def _serve(serve_claim: ServeClaim, batch: Batch, claim: _WaitingClaim) -> list[_Reply]:
    try:
        response = serve_claim(batch, claim.namespace, claim.request, claim.new)
    except NoetaError as refusal:
        return [(claim.future, refusal)]
    if response is None and not claim.expired:
        return []
    return [(claim.future, response or pb.ClaimResponse(now=batch.now))]


def _reply(future: "asyncio.Future[Any]", reply: object) -> None:
    if future.done():
        return
    if isinstance(reply, NoetaError):
        future.set_exception(reply)
    else:
        future.set_result(reply)


def _stopping() -> Unavailable:
    return Unavailable("The store is stopping; send the request again")
