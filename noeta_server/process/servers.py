"""What the store, runner and serve processes run."""

import asyncio
import os
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from noeta_client.connection import Target
from noeta_server.process.children import Child, Started
from noeta_server.process.console_links import console_address, console_link
from noeta_server.process.lifecycle import Lifecycle, log
from noeta_server.process.local import wait_until_unused
from noeta_server.process.sources import noting_sources
from noeta_server.telemetry.tracing import traced_as_configured
from noeta_server.web import Public, RunningWeb, serve_http

# Each process imports only the server that it runs.
if TYPE_CHECKING:
    from noeta_server.rpc.server import RunningStore, StoreSettings
    from noeta_server.runner.settings import RunnerSettings
    from noeta_server.sdk.agent import Agent
    from noeta_server.sdk.workflow import Workflow


_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


@asynccontextmanager
async def _store_and_web(
    settings: "StoreSettings", http: str | None, public: Public
) -> AsyncIterator[tuple["RunningStore", RunningWeb | None]]:
    from noeta_server.rpc.server import serve_store

    async with AsyncExitStack() as stack:
        if http and settings.tls:
            # The web server gets a private socket. To use the store's TLS port, it would need a CA, a host
            # name and perhaps a certificate.
            folder = stack.enter_context(TemporaryDirectory(prefix="noeta-"))
            settings = replace(settings, private_socket=Path(folder, "store"))
        store = await stack.enter_async_context(serve_store(settings))
        web = None
        if http:
            host, _, port = store.address.rpartition(":")
            private = settings.private_socket
            target = Target(f"unix:{private}" if private else f"{_LOOPBACK_FOR.get(host, host)}:{port}")
            web = await stack.enter_async_context(
                serve_http(http, target, tls=settings.tls, mesh=settings.mesh, grpc=store.grpc, public=public)
            )
            store.sessions.console_url = web.url
        yield store, web


async def run_store(
    life: Lifecycle, settings: "StoreSettings", http: str | None, public: Public, shared_in: Path | None
) -> None:
    async with _store_and_web(settings, http, public) as (store, web):
        if shared_in:
            life.stop_after(partial(wait_until_unused, shared_in))
        else:
            life.stop_with_parent()
        console = f"\n{console_address(web)}" if web else ""
        life.ready(f"noeta store ready on {store.address}{console}", store.address)
        await life.stopping.wait()


def prepare_runner(life: Lifecycle, app: str, settings: "RunnerSettings") -> Coroutine[Any, Any, None]:
    from noeta_server.process.app import load_app
    from noeta_server.programs.loading import all_hosted
    from noeta_server.sdk.agent import Agent

    life.stop_with_parent()
    if not settings.reload_id:
        return _run_runner(life, load_app(app), settings)
    with noting_sources(life.sources):
        agents = load_app(app)
    folders = (each.prompt_dir for each in all_hosted(agents) if isinstance(each, Agent))
    life.sources += [os.path.realpath(folder) for folder in folders if folder]
    return _run_runner(life, agents, settings)


def prepare_suspects(life: Lifecycle, app: str) -> Coroutine[Any, Any, None]:
    from noeta_server.process.app import load_app
    from noeta_server.process.suspect_process import SuspectProcess

    process, agents = SuspectProcess(), load_app(app)

    async def serve() -> None:
        life.ready("", "")
        with traced_as_configured():
            await process.run(agents, life.stopping)

    return serve()


async def _run_runner(
    life: Lifecycle, agents: Sequence["Agent | Workflow"], settings: "RunnerSettings"
) -> None:
    from noeta_server.process.capacity import make_room_for
    from noeta_server.process.runner import Runner

    make_room_for(settings.concurrency)
    names = [agent.name for agent in agents]
    async with AsyncExitStack() as stack:
        stack.enter_context(traced_as_configured())
        runner = await stack.enter_async_context(Runner(agents, settings))

        loop = asyncio.get_running_loop()

        def drain() -> None:
            # The drain is queued before the log line is printed, so that no step starts after that line.
            loop.call_soon_threadsafe(runner.drain)
            if held := runner.describe().claims:
                log.info("draining (tasks held: %d); signal again to stop at once", held)

        life.when_stopping(drain)
        life.ready(
            f"noeta runner ready on {runner.address} hosting {', '.join(names)}", runner.address, names
        )
        await runner.wait()


async def run_store_and_runner(
    life: Lifecycle,
    settings: "StoreSettings",
    http: str | None,
    public: Public,
    flags: Sequence[str],
    app: str,
    reload: bool,
) -> None:
    """Run the store here and the runner as a child process. The store stays up while the runner drains."""
    async with _store_and_web(settings, http, public) as (store, web):
        env = {**os.environ, "NOETA_STORE": store.address, "NOETA_TOKEN": store.token}
        arguments = [*flags, "--", app]

        async def announce(started: Started | None) -> None:
            line = f"noeta ready on {store.address} with no runner yet"
            if started:
                names = ", ".join(started.agents)
                line = f"noeta ready on {store.address} with a runner on {started.address} hosting {names}"
            if web and life.log_format == "json":
                # JSON logs are usually collected and read by others, so they get no sign-in link.
                log.info("console on %s; `noeta console` prints a link that signs in", web.url)
            elif web:
                line += f"\n{await console_link(web, store, settings.mesh)}"
            life.ready(line, store.address)

        if reload:
            from noeta_server.process.reloading import Reloader

            await Reloader(life, app, arguments, env).run(announce)
            return
        runner = Child(["runner", *arguments], env)
        try:
            await announce(await asyncio.to_thread(runner.started))
            await _stop_after_runner(life, runner)
        finally:
            runner.abort()


async def _stop_after_runner(life: Lifecycle, runner: Child) -> None:
    life.stop_after(runner.process.wait)
    await life.stopping.wait()
    runner.drain()
    if await asyncio.to_thread(runner.process.wait):
        raise runner.death()
