"""The life of each claim that a runner holds, from pickup to hand-back."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost, NoetaError, SeqConflict, TaskNotFound, UnreadableLog
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.endings import force_end, task_ended
from noeta_server.kernel.state import DamagedLog, NewerLog
from noeta_server.runner.appender import Appender
from noeta_server.runner.host import Host, Program
from noeta_server.runner.link import Link
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.pickup import Pickup
from noeta_server.stops import CannotRun
from noeta_server.telemetry import metrics, tracing
from noeta_server.telemetry.logs import current_task, discreet_logger

_log = discreet_logger(__name__)


class Claims:
    def __init__(
        self, identity: pb.RunnerIdentity, link: Link, host: Host, programs: Mapping[str, Program]
    ) -> None:
        self._identity, self._link, self._host, self._programs = identity, link, host, programs
        self.appender = Appender(link)
        self._pickup = Pickup(link)
        self.held: dict[str, ClaimedLog] = {}
        # Set whenever a claim ends.
        self.freed = asyncio.Event()
        self._draining = False
        self._drivers: set[asyncio.Task[None]] = set()

    def start(self, claimed: pb.ClaimedTask) -> None:
        log = ClaimedLog(claimed, self._link, self.appender)
        log.draining = self._draining
        # A task can be claimed again before the reply to its hand-back has arrived.
        earlier = self.held.get(log.task_id)
        self.held[log.task_id] = log
        if metrics.meters:
            metrics.meters.held.inc()
        log.driver = asyncio.create_task(self._hold(log, claimed, earlier))
        self._drivers.add(log.driver)
        log.driver.add_done_callback(lambda driver: self._forget(log, driver))

    def _forget(self, log: ClaimedLog, driver: asyncio.Task[None]) -> None:
        self._drivers.discard(driver)
        if metrics.meters:
            metrics.meters.held.dec()
        log.driver = log.after_commit = None
        if self.held.get(log.task_id) is log:
            del self.held[log.task_id]
        self.freed.set()

    def hear(self, words: Iterable[pb.InboxWord]) -> None:
        for word in words:
            if log := self.held.get(word.task_id):
                log.hear(word)

    def renewal(self) -> pb.RenewRequest:
        return pb.RenewRequest(
            runner=self._identity, leases=[log.lease() for log in self.held.copy().values()]
        )

    def renewed(self, response: pb.RenewResponse) -> None:
        self.hear(response.words)
        for lease in response.lost:
            if (log := self.held.get(lease.task_id)) and log.epoch == lease.epoch:
                _abandon(log)

    def drain(self) -> None:
        self._draining = True
        for log in self.held.values():
            log.draining = True
            log.stirred.set()

    async def stop(self) -> None:
        await cancel_and_wait([*self._drivers, *self._pickup.snapshots.uploads])
        self._pickup.close()

    async def release(self, leases: Iterable[pb.Lease], cannot_run: str = "") -> None:
        request = pb.ReleaseRequest(runner=self._identity, leases=leases, cannot_run=cannot_run)
        await self._link.call(self._link.claims.Release, request)

    async def _hold(self, log: ClaimedLog, claimed: pb.ClaimedTask, earlier: ClaimedLog | None) -> None:
        if earlier is not None and (driver := earlier.driver) is not None:
            _abandon(earlier)
            await asyncio.wait([driver])
        current_task.set((log.task_id, ""))
        try:
            if log.draining:
                await self.release([log.lease()])
            else:
                with ExitStack() as span:
                    await self._advance(log, claimed, span)
        except ClaimLost:
            _count_loss()
            _log.warning("task %s was taken over by another runner", log.task_id)
        except NoetaError as error:
            _log.error("task %s is left for another claim: %s", log.task_id, error)

    async def _advance(self, log: ClaimedLog, claimed: pb.ClaimedTask, span: ExitStack) -> None:
        program, folded = self._programs[claimed.agent], None
        try:
            folded = await self._pickup.load(claimed, program.folding)
            log.state, log.folding = folded.state, program.folding
            log.after_commit = partial(self._pickup.after_commit, log, folded)
            current_task.set((log.task_id, log.state.created.traceparent))
            if tracing.spans:
                span.enter_context(tracing.spans.claim(log.state, program.info))
            await program.drive(self._host, log, folded)
        except (ClaimLost, SeqConflict):
            raise
        except (CannotRun, NewerLog) as error:
            _log.warning("task %s is handed back: %s", log.task_id, error)
            await self.release([log.lease()], str(error))
        except (DamagedLog, UnreadableLog, TaskNotFound) as error:
            await _fail(log, f"unreadable_log: {error}")
        except Exception as error:
            _log.exception("task %s failed on a fault in the runner or a plugin", log.task_id)
            await _fail(log, f"internal_error: {type(error).__name__}: {error}")
        else:
            if log.held:
                await log.commit()
                await self.release([log.lease()])
            elif log.state.ended is None:
                self._pickup.keep(folded)
                folded = None
        finally:
            if folded is not None:
                folded.close()


def _abandon(log: ClaimedLog) -> None:
    # A commit in flight learns of the loss from its own result.
    if log.held and not log.committing and log.driver is not None:
        log.driver.cancel()
        _count_loss()


def _count_loss() -> None:
    if metrics.meters:
        metrics.meters.lease_losses.inc()


async def _fail(log: ClaimedLog, error: str) -> None:
    await log.settle()
    if log.state.seq == log.committed + len(log.staged):
        await log.commit(force_end(log.state, (), pb.TASK_STATUS_FAILED, error))
    else:  # The state is not the log's, so nothing can be said about open calls.
        await log.commit([task_ended(pb.TASK_STATUS_FAILED, error=error)])
