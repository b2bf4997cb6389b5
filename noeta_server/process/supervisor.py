"""`noeta runner --processes N`: keeping several runners up, each in a process of its own."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import NoReturn

from noeta_client.errors import BadToken
from noeta_server.background import cancel_and_wait
from noeta_server.process.children import Child, Started
from noeta_server.process.lifecycle import Lifecycle, log
from noeta_server.startup import StartupError
from noeta_server.threads import in_thread
from noeta_server.transport.listening import ServerTls, split_listen
from noeta_server.transport.serving import serve_grpc

_FIRST_DELAY_S, _LONGEST_DELAY_S = 0.25, 30.0
# A runner that served for this long was healthy, so its replacement starts after the first delay again.
_HEALTHY_S = 30.0
# How long runners get to stop at once before they are killed. The supervisor itself has only a second.
_ABORT_WAIT_S = 0.7


@dataclass(frozen=True, kw_only=True)
class SupervisorSettings:
    processes: int
    # What every runner is started with, apart from its ports.
    arguments: Sequence[str]
    env: Mapping[str, str]
    # The supervisor answers health checks here. Its runners pick free ports on the same host.
    listen: str
    mesh: bool
    tls: ServerTls | None
    # The first runner's metrics address. The others take the ports that follow it.
    metrics: str | None

    def command(self, index: int) -> list[str]:
        metrics = ""
        if self.metrics:
            host, port = split_listen(self.metrics)
            metrics = f"{host}:{port + index if port else 0}"
        listen = f"{split_listen(self.listen)[0]}:0"
        return ["runner", "--processes=1", f"--listen={listen}", f"--metrics={metrics}", *self.arguments]


class _Worker:
    """One of the runners, and whichever process replaces it."""

    def __init__(self, settings: SupervisorSettings, index: int) -> None:
        self._command, self._env = settings.command(index), settings.env
        self.name = f"runner {index + 1} of {settings.processes}"
        self.child = Child(self._command, self._env)
        self.is_serving = False

    async def report(self) -> Started:
        """Wait until the process serves, or has failed to."""
        report = await in_thread(self.child.report)
        if not report.error:
            self.is_serving = True
            log.info("%s is ready on %s (pid %d)", self.name, report.address, self.child.process.pid)
        return report

    async def keep_up(self) -> NoReturn:
        delay_s = _FIRST_DELAY_S
        while True:
            began = time.monotonic()
            await in_thread(self.child.process.wait)
            self.is_serving = False
            if time.monotonic() - began > _HEALTHY_S:
                delay_s = _FIRST_DELAY_S
            trouble = self.child.ending()
            while trouble:
                log.error("%s %s; starting it again in %g s", self.name, trouble, delay_s)
                await asyncio.sleep(delay_s)
                delay_s = min(delay_s * 2, _LONGEST_DELAY_S)
                trouble = await self._restart()

    async def _restart(self) -> str:
        """Return what went wrong, if anything did."""
        self.child.release()
        try:
            self.child = Child(self._command, self._env)
        except OSError as error:
            return f"could not start: {error}"
        if not (error_text := (await self.report()).error):
            return ""
        await in_thread(self.child.process.wait)
        return f"could not start: {error_text}"


async def supervise(life: Lifecycle, settings: SupervisorSettings) -> None:
    life.stop_with_parent()
    workers: list[_Worker] = []
    async with AsyncExitStack() as health:
        try:
            workers.extend(_Worker(settings, index) for index in range(settings.processes))
            await _serve(life, settings, workers, health)
        except Exception:
            # The runners that did start may already have calls in flight.
            await _drain(workers)
            raise
        else:
            if failures := await _drain(workers):
                raise ChildProcessError(f"{failures[0]} while it drained; its tasks will be recovered")
        finally:
            await _abort(workers)


async def _serve(
    life: Lifecycle, settings: SupervisorSettings, workers: Sequence[_Worker], health: AsyncExitStack
) -> None:
    """Return when it is time to drain. Health checks are answered until `health` is closed."""
    reports = await asyncio.gather(*(worker.report() for worker in workers))
    life.sources += sorted({source for report in reports for source in report.sources})
    if error := next((report.error for report in reports if report.error), ""):
        raise StartupError(error)

    async def takes_work() -> bool:
        return not life.stopping.is_set() and any(worker.is_serving for worker in workers)

    server = await health.enter_async_context(
        serve_grpc(settings.listen, [], _refuse, mesh=settings.mesh, tls=settings.tls, probe=takes_work)
    )
    names = reports[0].agents
    line = f"noeta runner ready on {server.address} with {len(workers)} processes hosting {', '.join(names)}"
    life.ready(line, server.address, names)
    keepers = [asyncio.create_task(worker.keep_up()) for worker in workers]
    for keeper in keepers:
        keeper.add_done_callback(lambda _: life.stopping.set())
    try:
        await life.stopping.wait()
        for keeper in keepers:
            if keeper.done():
                keeper.result()
    finally:
        await cancel_and_wait(keepers)


def _refuse(token: str) -> None:
    raise BadToken("a supervisor answers only health checks")


async def _drain(workers: Sequence[_Worker]) -> list[str]:
    """Wait until every process has exited, and say which of those that served ended badly."""
    for worker in workers:
        worker.child.drain()
    await _all_exited(workers)
    failed = (worker for worker in workers if worker.is_serving and worker.child.process.returncode)
    return [f"{worker.name} {worker.child.ending()}" for worker in failed]


async def _abort(workers: Sequence[_Worker]) -> None:
    # Asking first lets a runner end the commands that its tools have started.
    for worker in workers:
        worker.child.abort()
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(_all_exited(workers), _ABORT_WAIT_S)
    finally:
        for worker in workers:
            worker.child.process.kill()


async def _all_exited(workers: Sequence[_Worker]) -> None:
    for worker in workers:
        await in_thread(worker.child.process.wait)
