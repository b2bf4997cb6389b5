"""A runner's start, its claiming loop, and its end."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, Self

from noeta_client import v1 as pb
from noeta_client.connection import Target, find_target
from noeta_client.errors import Internal, Unavailable
from noeta_client.transport.failures import backoff
from noeta_server.runner.claims import open_claims
from noeta_server.runner.exchange import Exchange
from noeta_server.runner.intake import Intake
from noeta_server.runner.leases import renewing
from noeta_server.runner.leases.identity import new_identity, take_slot
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.program import LoadPrograms
from noeta_server.runner.service import serve_runner
from noeta_server.runner.settings import RunnerSettings
from noeta_server.runner.suspects import Job, Suspects

_log = logging.getLogger(__name__)
_POLL_S = 20.0
# How long a starting runner waits for its store. Once registered, it waits for good.
_FIRST_CONTACT_S = 5.0


class ProgramRunner:
    """An async context manager that serves in the background. Leaving it stops at once."""

    address: str
    _log_type: type[ClaimedLog[Any]] = ClaimedLog

    def __init__(self, load: LoadPrograms, settings: RunnerSettings) -> None:
        self._load, self._settings = load, settings
        self._draining = asyncio.Event()
        self._claim_number = 0

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def drain(self) -> None:
        """Claim no more; record the steps in flight; give every claim back."""
        self._draining.set()
        self._claims.drain()
        self._suspects.drain()

    async def wait(self) -> None:
        """Return once drained, or raise what stopped the runner."""
        done, _ = await asyncio.wait(self._workers, return_when=asyncio.FIRST_COMPLETED)
        for worker in done:
            worker.result()

    def describe(self) -> pb.DescribeResponse:
        known = self._registration
        return pb.DescribeResponse(
            runner=known.runner,
            agents=known.agents,
            queues=known.queues,
            version=known.version,
            concurrency=known.concurrency,
            claims=len(self._claims),
            draining=self._draining.is_set(),
        )

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        settings = self._settings
        target = self._find_store()
        identity = new_identity()
        self._claims = claims = await open_claims(
            stack, self._load, settings, target, identity, self._log_type
        )
        self._link = link = claims.link
        self._intake = Intake(claims, settings.concurrency)
        self._suspects = Suspects(claims, lambda tasks: Job(target, identity, settings, tasks, link.now()))
        slot = stack.enter_context(take_slot(claims.environment.home))
        self._registration = pb.RegisterRequest(
            runner=identity,
            agents=[program.info for program in claims.programs.values()],
            queues=settings.queues,
            version=version("noeta-grpc"),
            concurrency=self._intake.concurrency,
            replaces=slot.dead_runner(),
            keeps_to_limits=True,
            isolates_suspects=bool(settings.suspects_command),
        )
        serving = serve_runner(self.describe, self.drain, settings, link.target)
        self._registration.address = self.address = (await stack.enter_async_context(serving)).address
        terms = await link.call(link.claims.Register, self._registration, patience_s=_FIRST_CONTACT_S)
        slot.occupy(identity.id)
        stack.enter_context(self._renewing(terms.lease_seconds))
        self._workers = [asyncio.create_task(job) for job in (self._serve(), *claims.background())]
        stack.push_async_callback(self._stop)

    def _find_store(self) -> Target:
        settings = self._settings
        return find_target(settings.address, settings.token, folder=settings.home, tls=settings.store_tls)

    def _renewing(self, lease_s: float) -> contextlib.AbstractContextManager[None]:
        claims, loop = self._claims, asyncio.get_running_loop()

        def report(response: pb.RenewResponse) -> None:
            loop.call_soon_threadsafe(claims.renewed, response)

        return renewing(claims.link.target, lease_s, claims.renewal, report)

    async def _stop(self) -> None:
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(self._claims.stop(), *self._workers, return_exceptions=True)

    async def _serve(self) -> None:
        claiming, drained = (
            asyncio.create_task(self._claim_forever()),
            asyncio.create_task(self._draining.wait()),
        )
        try:
            await asyncio.wait([claiming, drained], return_when=asyncio.FIRST_COMPLETED)
            if claiming.done():
                claiming.result()
        finally:
            claiming.cancel()
            drained.cancel()
        await self._release_unheard()
        await self._claims.wait_for_room(1)

    async def _claim_forever(self) -> None:
        claims, link, delays = self._claims, self._link, backoff()
        with contextlib.closing(Exchange(link, link.claims.ClaimStream)) as exchange:
            while True:
                self._claim_number = claims.started_through + 1
                demand = await self._intake.next_demand()
                request = self._claim_request(demand.tasks, _POLL_S if demand.may_wait else 0)
                try:
                    response = await exchange.claim(request)
                except Internal as fault:
                    # Stopping would cost the tasks in hand their results.
                    _log.error("a request for tasks failed, and will be sent again: %s", fault)
                    await asyncio.sleep(next(delays))
                    continue
                link.set_clock(response.now)
                self._start_tasks(response.tasks)
                self._intake.note_claim(demand, response.tasks)
                claims.started_through = self._claim_number
                # Their first appends go ahead of the next claim: a turn for them, and one for the appender.
                await asyncio.sleep(0)
                await asyncio.sleep(0)

    def _start_tasks(self, tasks: Iterable[pb.ClaimedTask]) -> None:
        suspects = []
        for claimed in tasks:
            if claimed.isolation and self._registration.isolates_suspects:
                suspects.append(claimed)
            else:
                self._claims.start(claimed)
        if suspects:
            self._suspects.start(suspects)

    def _claim_request(self, max_tasks: int, wait_s: float) -> pb.ClaimRequest:
        runner = self._registration.runner
        return pb.ClaimRequest(
            runner=runner, number=self._claim_number, max_tasks=max_tasks, wait_seconds=wait_s
        )

    async def _release_unheard(self) -> None:
        """The abandoned poll may have won tasks. Its repeat names them, so they need not wait out a lease."""
        with contextlib.suppress(Unavailable):
            response = await self._link.call(self._link.claims.Claim, self._claim_request(1, 0), patience_s=1)
            if response.tasks:
                await self._claims.release(
                    pb.Lease(task_id=task.task_id, epoch=task.epoch) for task in response.tasks
                )
