"""Keeps file tools inside the runner's workspace and out of the Noeta home."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from noeta_server.tools.base import ToolError

if TYPE_CHECKING:
    from noeta_server.context import ToolContext

_GENERATED = {"node_modules", "__pycache__"}


class Workspace:
    """The files that one call may touch."""

    def __init__(self, ctx: "ToolContext") -> None:
        self._cwd = ctx.cwd.resolve()
        self._root = ctx.workspace.resolve()
        self._home = ctx.home.resolve()

    def resolve(self, path: str) -> Path:
        """Where `path` leads from the task's folder, links followed, or ToolError. It need not exist."""
        try:
            real = Path(os.path.realpath(self._cwd / path))
        except ValueError as error:
            raise ToolError(f"{path!r} is not a path: {error}") from None
        # realpath gives up at a loop of links and returns the rest of the path unresolved.
        if any(os.path.islink(each) for each in (real, *real.parents)):
            raise ToolError(f"{path} leads through a loop of links.")
        if not real.is_relative_to(self._root):
            raise ToolError(f"{path} is outside the workspace, {self._root}.")
        if any(self._is_home(each) for each in (real, *real.parents)):
            raise ToolError(f"{path} is in the Noeta home, which is closed to tools.")
        return real

    def show(self, path: Path) -> str:
        """A resolved path as the model should write it."""
        return os.path.relpath(path, self._cwd)

    def files(self, top: Path) -> Iterator[Path]:
        """The regular files under a resolved folder, in order, except links, hidden and generated ones."""
        for folder, folders, names in os.walk(top):
            folders[:] = sorted(
                name
                for name in folders
                if not (name.startswith(".") or name in _GENERATED or self._is_home(Path(folder, name)))
            )
            for name in sorted(names):
                path = Path(folder, name)
                if not name.startswith(".") and not os.path.islink(path) and os.path.isfile(path):
                    yield path

    def _is_home(self, path: Path) -> bool:
        # By identity where it exists, since some file systems ignore letter case.
        try:
            return path.samefile(self._home)
        except OSError:
            return path == self._home


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror}.") from None
