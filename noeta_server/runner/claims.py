"""The life of each claim that a runner holds, from pickup to hand-back."""

import asyncio
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial

import grpc

from noeta_client import v1 as pb
from noeta_client.connection import Target
from noeta_client.connection.home import home as default_home
from noeta_client.errors import ClaimLost, Internal, NoetaError, SeqConflict, TaskNotFound, UnreadableLog
from noeta_client.transport.failures import backoff
from noeta_server import user_code
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.agent.endings import force_end, task_ended
from noeta_server.kernel.agent.state import DamagedLog, NewerLog
from noeta_server.runner.appender import Appender
from noeta_server.runner.host import Host, LoadPrograms, Program
from noeta_server.runner.link import Link
from noeta_server.runner.live import Publisher
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.pickup import Pickup
from noeta_server.runner.settings import RunnerSettings
from noeta_server.runner.stops import CannotRun, NeedsOwnProcess
from noeta_server.telemetry import metrics, tracing
from noeta_server.telemetry.logs import current_task, discreet_logger

_log = discreet_logger(__name__)


async def open_claims(
    stack: AsyncExitStack,
    load: LoadPrograms,
    settings: RunnerSettings,
    target: Target,
    identity: pb.RunnerIdentity,
    log_type: type[ClaimedLog] = ClaimedLog,
) -> "Claims":
    """Connect to the store and to the agents' plugins, until `stack` is closed."""
    link = Link(target)
    stack.push_async_callback(link.channel.close)
    home = (settings.home or default_home()).resolve()
    host = Host(settings, home, settings.workspace.resolve(), Publisher(link))
    return Claims(identity, link, host, await load(stack), log_type)


class Claims:
    def __init__(
        self,
        identity: pb.RunnerIdentity,
        link: Link,
        host: Host,
        programs: Mapping[str, Program],
        log_type: type[ClaimedLog],
    ) -> None:
        self.identity, self.link, self.host, self.programs = identity, link, host, programs
        self._log_type = log_type
        self._appender = Appender(link)
        self._pickup = Pickup(link)
        self.held: dict[str, ClaimedLog] = {}
        # The epochs of claims whose tasks run in other processes, by task id.
        self._elsewhere: dict[str, int] = {}
        # The number of the newest Claim whose tasks have all been started.
        self.started_through = 0
        # Set whenever a claim ends.
        self._freed = asyncio.Event()
        self.draining = False
        self._drivers: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self.held) + len(self._elsewhere)

    def background(self) -> list[Coroutine[None, None, None]]:
        """What must be running for claims to make progress."""
        return [self._listen(), self._appender.run(), self.host.publisher.run()]

    async def wait_for_room(self, limit: int) -> int:
        """Wait until fewer than `limit` claims are held, and return how many fewer."""
        while (room := limit - len(self)) <= 0:
            self._freed.clear()
            await self._freed.wait()
        return room

    def start(self, claimed: pb.ClaimedTask) -> None:
        log = self._log_type(claimed, self.link, self._appender)
        log.draining = self.draining
        # A task can be claimed again before the reply to its hand-back has arrived.
        earlier = self.held.get(log.task_id)
        self.held[log.task_id] = log
        if metrics.meters:
            metrics.meters.held.inc()
        log.driver = asyncio.create_task(self._hold(log, claimed, earlier))
        self._drivers.add(log.driver)
        log.driver.add_done_callback(lambda driver: self._forget(log, driver))

    def hold_for(self, work: Coroutine[None, None, None], tasks: Sequence[pb.ClaimedTask]) -> None:
        """Keep these claims for as long as `work`, which has their tasks run by another process."""

        def forget(driver: asyncio.Task[None]) -> None:
            self._drivers.discard(driver)
            for claimed in tasks:
                self._forget_elsewhere(claimed)

        self._elsewhere.update((claimed.task_id, claimed.epoch) for claimed in tasks)
        self._drivers.add(driver := asyncio.create_task(work))
        driver.add_done_callback(forget)

    def holds_elsewhere(self, claim: pb.ClaimedTask | pb.Lease) -> bool:
        return self._elsewhere.get(claim.task_id) == claim.epoch

    def _forget_elsewhere(self, claim: pb.ClaimedTask | pb.Lease) -> None:
        if self.holds_elsewhere(claim):
            del self._elsewhere[claim.task_id]
            self._freed.set()

    def _forget(self, log: ClaimedLog, driver: asyncio.Task[None]) -> None:
        self._drivers.discard(driver)
        if metrics.meters:
            metrics.meters.held.dec()
        log.driver = log.after_commit = None
        if self.held.get(log.task_id) is log:
            del self.held[log.task_id]
        self._freed.set()

    async def _listen(self) -> None:
        link, request = self.link, pb.WatchInboxesRequest(runner=self.identity)
        delays = backoff()
        while True:
            try:
                async for response in link.claims.WatchInboxes(request, metadata=link.target.metadata):
                    delays = backoff()
                    self._hear(response.words)
            except grpc.RpcError as failure:
                with suppress(Internal):
                    await link.pause_after(failure, delays)
                    continue
            await asyncio.sleep(next(delays))

    def _hear(self, words: Iterable[pb.InboxWord]) -> None:
        for word in words:
            if log := self.held.get(word.task_id):
                log.hear(word)

    def renewal(self) -> pb.RenewRequest:
        """Safe on any thread. The number is read first, so the list holds every claim that it covers."""
        request = pb.RenewRequest(runner=self.identity, listed_through=self.started_through)
        for task_id, epoch in self._elsewhere.copy().items():
            request.leases.add(task_id=task_id, epoch=epoch)
        request.leases.extend(log.lease() for log in self.held.copy().values())
        return request

    def renewed(self, response: pb.RenewResponse) -> None:
        self._hear(response.words)
        for lease in response.lost:
            self._forget_elsewhere(lease)
            if (log := self.held.get(lease.task_id)) and log.epoch == lease.epoch:
                _abandon(log)

    def drain(self) -> None:
        self.draining = True
        for log in self.held.values():
            log.draining = True
            log.stirred.set()

    async def stop(self) -> None:
        await cancel_and_wait([*self._drivers, *self._pickup.snapshots.uploads])
        self._pickup.close()

    async def release(self, leases: Iterable[pb.Lease], cannot_run: str = "", isolate: bool = False) -> None:
        request = pb.ReleaseRequest(
            runner=self.identity, leases=leases, cannot_run=cannot_run, isolate=isolate
        )
        await self.link.call(self.link.claims.Release, request)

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
        program, folded = self.programs[claimed.agent], None
        try:
            folded = await self._pickup.load(claimed, program.folding)
            log.state, log.folding = folded.state, program.folding
            log.after_commit = partial(self._pickup.after_commit, log, folded)
            current_task.set((log.task_id, log.state.created.traceparent))
            if tracing.spans:
                span.enter_context(tracing.spans.claim(log.state, program.info))
            await program.drive(self.host, log, folded)
            log.check()
        except (ClaimLost, SeqConflict):
            raise
        except (CannotRun, NewerLog) as error:
            _log.warning("task %s is handed back: %s", log.task_id, error)
            await self.release([log.lease()], str(error))
        except NeedsOwnProcess:
            await log.commit()
            await self.release([log.lease()], isolate=True)
        except (DamagedLog, UnreadableLog, TaskNotFound) as error:
            await _fail(log, f"unreadable_log: {error}")
        except Exception as error:
            _log.exception("task %s failed on a fault in the runner or a plugin", log.task_id)
            await _fail(log, f"internal_error: {user_code.describe(error)}")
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
