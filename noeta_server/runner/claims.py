"""The life of each claim that a runner holds, from pickup to hand-back."""

import asyncio
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from typing import Any

import grpc

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word
from noeta_client.connection import Target
from noeta_client.connection.home import home as default_home
from noeta_client.errors import ClaimLost, Internal, NoetaError, SeqConflict, TaskNotFound, UnreadableLog
from noeta_client.transport.failures import backoff
from noeta_server.background import cancel_and_wait
from noeta_server.defaults import ACTIVE_TASKS
from noeta_server.kernel.task import events
from noeta_server.kernel.task.errors import describe
from noeta_server.kernel.task.state import DamagedLog, NewerLog
from noeta_server.runner.appender import Appender
from noeta_server.runner.link import Link
from noeta_server.runner.live import Publisher
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.pickup import Pickup
from noeta_server.runner.program import Environment, LoadPrograms, Program, name_versions
from noeta_server.runner.settings import RunnerSettings
from noeta_server.runner.stops import Blocked, NeedsOwnProcess
from noeta_server.telemetry import metrics, tracing
from noeta_server.telemetry.logs import current_scrubber, current_task, discreet_logger

_log = discreet_logger(__name__)


async def open_claims(
    stack: AsyncExitStack,
    load: LoadPrograms,
    settings: RunnerSettings,
    target: Target,
    identity: pb.RunnerIdentity,
    log_type: type[ClaimedLog[Any]] = ClaimedLog,
) -> "Claims":
    """Connect to the store and to the agents' plugins, until `stack` is closed."""
    link = Link(target)
    stack.push_async_callback(link.channel.close)
    home = (settings.home or default_home()).resolve()
    retry_holds = asyncio.Semaphore((settings.concurrency or ACTIVE_TASKS) // 8 + 1)
    environment = Environment(settings, home, settings.workspace.resolve(), Publisher(link), retry_holds)
    programs = await load(stack)
    name_versions(programs, settings.build, settings.reload_id)
    return Claims(identity, link, environment, programs, log_type)


class Claims:
    def __init__(
        self,
        identity: pb.RunnerIdentity,
        link: Link,
        environment: Environment,
        programs: Mapping[str, Program[Any]],
        log_type: type[ClaimedLog[Any]],
    ) -> None:
        self.identity, self.link, self.environment, self.programs = identity, link, environment, programs
        self._log_type = log_type
        self._appender = Appender(link)
        self._pickup = Pickup(link)
        self.held: dict[str, ClaimedLog[Any]] = {}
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
        return [self._listen(), self._appender.run(), self.environment.publisher.run()]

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

    def _forget(self, log: ClaimedLog[Any], driver: asyncio.Task[None]) -> None:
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
                log.note_inbox(word)

    def renewal(self) -> pb.RenewRequest:
        """Safe on any thread. The number is read first, so the list holds every claim that it covers."""
        request = pb.RenewRequest(
            runner=self.identity, listed_through=self.started_through, draining=self.draining
        )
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
            log.changed.set()

    async def stop(self) -> None:
        await cancel_and_wait([*self._drivers, *self._pickup.snapshots.uploads])
        self._pickup.close()

    async def release(self, leases: Iterable[pb.Lease], cannot_run: str = "", isolate: bool = False) -> None:
        request = pb.ReleaseRequest(
            runner=self.identity, leases=leases, cannot_run=cannot_run, isolate=isolate
        )
        await self.link.call(self.link.claims.Release, request)

    async def _hold(
        self, log: ClaimedLog[Any], claimed: pb.ClaimedTask, earlier: ClaimedLog[Any] | None
    ) -> None:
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

    async def _advance(self, log: ClaimedLog[Any], claimed: pb.ClaimedTask, span: ExitStack) -> None:
        program, loaded = self.programs[claimed.agent], None
        try:
            loaded = await self._pickup.load(claimed, program)
            log.load(loaded.state, program.apply)
            log.after_commit = partial(self._pickup.after_commit, log, program, loaded)
            current_task.set((log.task_id, log.state.created.traceparent))
            current_scrubber.set(log.scrubber.text)
            if tracing.spans:
                span.enter_context(tracing.spans.claim(log.state, program.info))
            await program.drive(self.environment, log, loaded)
            log.check()
        except (ClaimLost, SeqConflict):
            raise
        except NewerLog as error:
            _log.warning("task %s is handed back: %s", log.task_id, error)
            await self.release([log.lease()], str(error))
        except NeedsOwnProcess:
            await log.commit()
            await self.release([log.lease()], isolate=True)
        except (DamagedLog, UnreadableLog, TaskNotFound) as error:
            failed = events.task_ended(pb.TASK_STATUS_FAILED, error=f"unreadable_log: {error}")
            await _end(log, program, "the task failed", failed)
        except Blocked as blocked:
            await self._block(log, program, blocked.why)
        except Exception as error:
            log.check()
            _log.exception("task %s met a fault in the runner", log.task_id)
            await self._block(log, program, Blocked(pb.BLOCK_CAUSE_INTERNAL_ERROR, describe(error)).why)
        else:
            if log.held:
                await log.commit()
                await self.release([log.lease()])
            elif log.state.ended is None and log.keeps_state:
                self._pickup.keep(loaded)
                loaded = None
        finally:
            if loaded is not None:
                loaded.close()

    async def _block(self, log: ClaimedLog[Any], program: Program[Any], why: pb.Blocked) -> None:
        """Park the task, unless it is cancelled. Its inbox is left for code that can deal with it."""
        await log.settle()
        why.version = program.info.version
        while not (log.is_folded and log.state.cancel):
            if not (await log.commit([events.blocked(why)])).withheld:
                _log.warning("task %s is blocked: %s", log.task_id, enum_word(pb.BlockCause, why.cause))
                return
            if not log.is_folded:
                # The store ends a cancelled task that no runner can run.
                await self.release([log.lease()], why.message)
                return
            await log.catch_up()
        log.stage([events.notice(f"It was cancelled while it could not go on: {why.message}", "blocked")])
        await _end(log, program, "the task was cancelled", events.cancelled(log.state.cancel))


def _abandon(log: ClaimedLog[Any]) -> None:
    # A commit in flight learns of the loss from its own result.
    if log.held and not log.committing and log.driver is not None:
        log.driver.cancel()
        _count_loss()


def _count_loss() -> None:
    if metrics.meters:
        metrics.meters.lease_losses.inc()


async def _end(log: ClaimedLog[Any], program: Program[Any], cause: str, ending: pb.Event) -> None:
    await log.settle()
    # With no state to trust, nothing can be said about the effects that are open.
    await log.commit([*(program.close_effects(log.state, cause) if log.is_folded else ()), ending])
