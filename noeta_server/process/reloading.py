"""`noeta serve --reload`: a new runner whenever the app's files change."""

import asyncio
import secrets
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from watchfiles import Change, PythonFilter, awatch

from noeta_server.background import cancel_and_wait
from noeta_server.process.children import Child, Started
from noeta_server.process.lifecycle import Lifecycle, log

_PROMPT_SUFFIXES = (".md", ".txt")


class _Watcher:
    """Hears of changes to any Python file in the app's folder, and to the sources that runners report."""

    def __init__(self, app: str) -> None:
        self.changed = asyncio.Event()
        self._changes: set[str] = set()
        self._sources: set[Path] = set()
        self._root = _app_folder(app)
        self._is_python = PythonFilter()
        self.watches = {self._root: asyncio.create_task(self._watch(self._root))}

    def add(self, sources: Iterable[str]) -> None:
        """Each is a file, or a folder of prompts. None is dropped, since a failed load reports only some."""
        for source in map(Path, sources):
            self._sources.add(source)
            folder = source if source.is_dir() else source.parent
            if folder not in self.watches and folder.is_dir() and not folder.is_relative_to(self._root):
                self.watches[folder] = asyncio.create_task(self._watch(folder))

    def take_changes(self) -> list[str]:
        self.changed.clear()
        changes, self._changes = sorted(self._changes), set()
        return changes

    def _matters(self, change: Change, name: str) -> bool:
        path = Path(name)
        if path in self._sources:
            return True
        if path.name.startswith("."):
            # Editors keep their locks and backups under such names.
            return False
        if path.parent in self._sources and path.suffix.lower() in _PROMPT_SUFFIXES:
            return True
        return path.is_relative_to(self._root) and self._is_python(change, str(path.relative_to(self._root)))

    async def _watch(self, folder: Path) -> None:
        async for changes in awatch(
            folder, watch_filter=self._matters, recursive=folder == self._root, ignore_permission_denied=True
        ):
            self._changes.update(name for _, name in changes)
            self.changed.set()


def _app_folder(app: str) -> Path:
    """The folder of the app's file, or of the outermost package that holds it."""
    path = Path(app)
    if not (app.endswith(".py") or "/" in app):
        found = PathFinder.find_spec(app.partition(".")[0], [*sys.path, str(Path.cwd())])
        if found and found.submodule_search_locations:
            return Path(next(iter(found.submodule_search_locations))).resolve()
        path = Path(found.origin if found and found.origin else app)
    folder = path.resolve().parent
    while folder != folder.parent and all(
        (each / "__init__.py").is_file() for each in (folder, folder.parent)
    ):
        folder = folder.parent
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder} to watch; check the path of the app")
    return folder


class Reloader:
    def __init__(self, life: Lifecycle, app: str, arguments: Sequence[str], env: Mapping[str, str]) -> None:
        self._life, self._arguments, self._env = life, arguments, env
        self._watcher = _Watcher(app)
        self._announced = False

    async def run(self, announce: Callable[[Started | None], Awaitable[None]]) -> None:
        """Keep a runner up until the server stops. `announce` is called once, after the first try."""
        self._announce = announce
        try:
            while True:
                await self._run_one()
                if self._life.stopping.is_set():
                    return
                _forget_bytecode(self._watcher.take_changes())
        finally:
            await cancel_and_wait(self._watcher.watches.values())

    async def _run_one(self) -> None:
        """Return when the files have changed or the server stops, and this runner has gone."""
        runner = Child(["runner", f"--reload-id={secrets.token_hex(3)}", *self._arguments], self._env)
        hosting = asyncio.create_task(self._host(runner))
        try:
            await self._until_change_or_stop()
            hosting.cancel()
            if not self._life.stopping.is_set():
                log.info("reloading")
            runner.process.terminate()
            # Two runners are never up together, so the next one takes this one's place in the store at once.
            await asyncio.to_thread(runner.process.wait)
        finally:
            runner.process.terminate()
            await cancel_and_wait([hosting])
            runner.release()

    async def _host(self, runner: Child) -> None:
        report = await asyncio.to_thread(runner.report)
        self._watcher.add(report.sources)
        if not self._announced:
            await self._announce(None if report.error else report)
            self._announced = True
        elif not report.error:
            log.info("reloaded, hosting %s", ", ".join(report.agents))
        if not report.error:
            await asyncio.to_thread(runner.process.wait)
        log.error("%s; save a file to try again", report.error or f"the runner {runner.ending()}")

    async def _until_change_or_stop(self) -> None:
        waits: list[asyncio.Task[Any]] = [
            asyncio.create_task(event.wait()) for event in (self._watcher.changed, self._life.stopping)
        ]
        try:
            done, _ = await asyncio.wait(
                [*waits, *self._watcher.watches.values()], return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            await cancel_and_wait(waits)
        for each in done:
            # A watch ends only if it fails, as when the system has run out of watches.
            each.result()


def _forget_bytecode(changed: Iterable[str]) -> None:
    """Python would reuse it after an edit that keeps the file's size and falls within the same second."""
    for name in changed:
        if name.endswith(".py"):
            with suppress(OSError):
                Path(cache_from_source(name)).unlink()
