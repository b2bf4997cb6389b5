"""A store and a runner that last for one block of a test."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from anyio.from_thread import start_blocking_portal

from noeta_client.connection import Target
from noeta_server.background import cancel_and_wait
from noeta_server.defaults import FREE_PORT
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.runner.runner import ProgramRunner
from noeta_server.runner.settings import RunnerSettings
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.workflow import Workflow
from noeta_server.testing.clients import StackClient, SyncStackClient
from noeta_server.testing.clock import Clock, Timekeeper
from noeta_server.testing.replays import Divergences, ReplayingLog
from noeta_server.testing.stand_ins import Models, StandIns

# The runner cannot die without the store, so its lease outlasts any jump of the clock and is never renewed.
_LEASE_S = 1e11


class _Runner(ProgramRunner):
    def __init__(self, app: StandIns, settings: RunnerSettings, target: Target, found: Divergences) -> None:
        super().__init__(app.load, settings)
        self._target = target

        class Log(ReplayingLog):
            divergences = found

        self._log_type = Log

    def _find_store(self) -> Target:
        return self._target

    def _renewing(self, lease_s: float) -> AbstractContextManager[None]:
        return nullcontext()

    def is_running(self) -> bool:
        return len(self._claims) > 0


class Stack:
    """What `stack` returns. `async with` gives a StackClient, and `with` gives a SyncStackClient."""

    def __init__(self, app: StandIns, workspace: Path | None, prices: Path | None) -> None:
        self._app, self._workspace, self._prices = app, workspace, prices

    async def __aenter__(self) -> StackClient:
        self._entered = self._serve()
        return await self._entered.__aenter__()

    async def __aexit__(self, *error: Any) -> None:
        await self._entered.__aexit__(*error)

    def __enter__(self) -> SyncStackClient:
        self._entered_sync = self._serve_on_a_thread()
        return self._entered_sync.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._entered_sync.__exit__(*error)

    @contextmanager
    def _serve_on_a_thread(self) -> Iterator[SyncStackClient]:
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(self._serve()) as twin,
            SyncStackClient(twin, portal) as client,
        ):
            yield client

    @asynccontextmanager
    async def _serve(self) -> AsyncIterator[StackClient]:
        clock, divergences = Clock(), Divergences()
        async with AsyncExitStack() as parts:
            folder = Path(parts.enter_context(TemporaryDirectory(prefix="noeta-test-")))
            home, workspace = folder / "home", folder / "workspace"
            workspace.mkdir()
            store_settings = StoreSettings(
                home,
                listen=FREE_PORT,
                token=secrets.token_urlsafe(32),
                secrets_key=secrets.token_hex(32),
                lease_s=_LEASE_S,
                prices=self._prices,
                clock=clock,
            )
            store = await parts.enter_async_context(serve_store(store_settings))
            target = Target(store.address, store.token)
            settings = RunnerSettings(home=home, workspace=self._workspace or workspace)
            runner = await parts.enter_async_context(_Runner(self._app, settings, target, divergences))
            timekeeper = Timekeeper(clock, store, runner.is_running)
            client = await parts.enter_async_context(StackClient(target, timekeeper, divergences))
            skipping = asyncio.create_task(_skip_time(timekeeper, client))
            parts.push_async_callback(cancel_and_wait, [skipping])
            try:
                yield client
            except Exception:
                # A replay that differed is the likely cause of whatever the test then found wrong.
                divergences.check()
                raise
            finally:
                if skipping.done():
                    skipping.result()
        divergences.check()


async def _skip_time(timekeeper: Timekeeper, client: StackClient) -> None:
    try:
        await timekeeper.skip_while_awaited()
    finally:
        # If this has failed, perhaps on the test's own time limit, the test must not wait for ever.
        await client.close()


def stack(
    *hosted: Agent | Workflow,
    model: Models = None,
    deps: object = None,
    workspace: str | PathLike[str] | None = None,
    prices: str | PathLike[str] | None = None,
) -> Stack:
    """Host agents and workflows in this process, for the length of a `with` or `async with` block.

    Args:
        model: Replaces the model of every agent or, as a dict, of the agents that it names.
            In a dict, a remote agent may be given a model to stand in for it, or a RemoteAgent to call.
        deps: Replaces the `deps` of every agent and workflow.
        workspace: The folder that file tools stay inside. By default it is a new, empty one.
        prices: A JSON file of prices by model.
    """
    return Stack(
        StandIns(hosted, model, deps),
        Path(workspace) if workspace else None,
        Path(prices) if prices else None,
    )
