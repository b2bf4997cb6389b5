"""A runner's start, its claiming loop, and its end."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable
from importlib.metadata import version
from typing import Self

import grpc

from noeta_client import v1 as pb
from noeta_client.connection import find_target
from noeta_client.errors import Unavailable
from noeta_client.failures import backoff
from noeta_client.home import home as default_home
from noeta_server.agent import Agent
from noeta_server.runner.claims import Claims
from noeta_server.runner.exchange import Exchange
from noeta_server.runner.host import Host
from noeta_server.runner.hosted import host_all
from noeta_server.runner.identity import take_slot
from noeta_server.runner.leases import renewing
from noeta_server.runner.link import Link
from noeta_server.runner.live import Publisher
from noeta_server.runner.service import serve_runner
from noeta_server.runner.settings import RunnerSettings
from noeta_server.workflows import Workflow

_POLL_S = 20.0
# How long a starting runner waits for its store. Once registered, it waits for good.
_FIRST_CONTACT_S = 5.0


class Runner:
    """`async with Runner(agents):` serves in the background. Leaving the block stops at once."""

    address: str

    def __init__(self, agents: Iterable[Agent | Workflow], settings: RunnerSettings | None = None) -> None:
        self._agents = list(agents)
        self._settings = settings or RunnerSettings()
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
            claims=len(self._claims.held),
            draining=self._draining.is_set(),
        )

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        settings = self._settings
        home = settings.home or default_home()
        self._link = link = Link(
            find_target(settings.address, settings.token, folder=home, tls=settings.store_tls)
        )
        stack.push_async_callback(link.channel.close)
        host = Host(settings, home.resolve(), settings.workspace.resolve(), Publisher(link))
        programs = await host_all(self._agents, stack)
        identity = stack.enter_context(take_slot(home))
        self._claims = claims = Claims(identity, link, host, programs)
        self._registration = pb.RegisterRequest(
            runner=identity,
            agents=[program.info for program in programs.values()],
            queues=settings.queues,
            version=version("noeta-grpc"),
            concurrency=settings.concurrency,
        )
        serving = serve_runner(self.describe, self.drain, settings, link.target)
        self._registration.address = self.address = (await stack.enter_async_context(serving)).address
        terms = await link.call(link.claims.Register, self._registration, patience_s=_FIRST_CONTACT_S)
        loop = asyncio.get_running_loop()

        def report(response: pb.RenewResponse) -> None:
            loop.call_soon_threadsafe(claims.renewed, response)

        stack.enter_context(renewing(link.target, terms.lease_seconds, claims.renewal, report))
        jobs = (self._serve(), self._listen(), claims.appender.run(), host.publisher.run())
        self._workers = [asyncio.create_task(job) for job in jobs]
        stack.push_async_callback(self._stop)

    async def _stop(self) -> None:
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(self._claims.stop(), *self._workers, return_exceptions=True)

    async def _serve(self) -> None:
        claims = self._claims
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
        while claims.held:
            claims.freed.clear()
            await claims.freed.wait()

    async def _claim_forever(self) -> None:
        claims, link = self._claims, self._link
        with contextlib.closing(Exchange(link, link.claims.ClaimStream)) as exchange:
            for number in itertools.count(1):
                self._claim_number = number
                while (free := self._settings.concurrency - len(claims.held)) <= 0:
                    claims.freed.clear()
                    await claims.freed.wait()
                response = await exchange.claim(self._claim_request(free, _POLL_S))
                link.set_clock(response.now)
                for claimed in response.tasks:
                    claims.start(claimed)
                # Their first appends go ahead of the next claim: a turn for them, and one for the appender.
                await asyncio.sleep(0)
                await asyncio.sleep(0)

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

    async def _listen(self) -> None:
        link, request = self._link, pb.WatchInboxesRequest(runner=self._registration.runner)
        delays = backoff()
        while True:
            try:
                async for response in link.claims.WatchInboxes(request, metadata=link.target.metadata):
                    delays = backoff()
                    self._claims.hear(response.words)
                await asyncio.sleep(next(delays))
            except grpc.RpcError as failure:
                await link.pause_after(failure, delays)
