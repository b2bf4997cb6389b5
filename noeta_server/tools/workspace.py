"""Keeps file tools inside the runner's workspace and out of the Noeta home."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.tool import ToolError
from noeta_server.tools.private import has_key_name, key_paths, noeta_paths

_GENERATED = {"node_modules", "__pycache__"}
# O_PATH, which only Linux has, needs no right to list the folder.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class Workspace:
    """The files that one call may touch."""

    def __init__(self, ctx: ToolContext) -> None:
        self._cwd = ctx.cwd.resolve()
        self._root = ctx.workspace.resolve()
        self._closed = _Places(noeta_paths(ctx.home))
        self._key_folders: dict[Path, bool] = {}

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
        if any(map(self._closed.has, (real, *real.parents))):
            raise ToolError(f"{path} is closed to tools, as are the Noeta home, database and TLS keys.")
        return real

    def show(self, path: Path) -> str:
        """A resolved path as the model should write it."""
        return os.path.relpath(path, self._cwd)

    def files(self, top: Path, on_hidden: Callable[[Path], None]) -> Iterator[Path]:
        """The regular files under a resolved folder, in order, except links, hidden and generated ones.

        `on_hidden` is given each file or folder that is left out only because its name starts with a dot.
        """
        for folder, folders, names in os.walk(top):
            for path in self._visible(folder, names, on_hidden):
                if os.path.isfile(path):
                    yield path
            folders[:] = [
                path.name for path in self._visible(folder, folders, on_hidden) if path.name not in _GENERATED
            ]

    def _visible(self, folder: str, names: list[str], on_hidden: Callable[[Path], None]) -> Iterator[Path]:
        for name in sorted(names):
            path = Path(folder, name)
            if os.path.islink(path) or self._closed.has(path):
                continue
            if name.startswith("."):
                on_hidden(path)
            else:
                yield path

    def holds_keys(self, path: Path) -> bool:
        """Whether a resolved file is of a kind, or in a place, that usually holds keys."""
        if has_key_name(path.relative_to(self._root)):
            return True
        return self._keys.has(path) or self._is_in_key_folder(path.parent)

    def names_keys(self, path: str) -> bool:
        """Whether `path` leads to a file that usually holds keys, judged by its own name and its target's."""
        real = self.resolve(path)
        named = Path(os.path.relpath(self._cwd / path, self._root))
        return not real.is_dir() and (has_key_name(named) or self.holds_keys(real))

    @functools.cached_property
    def _keys(self) -> "_Places":
        return _Places(key_paths())

    def _is_in_key_folder(self, folder: Path) -> bool:
        # A search asks this for every file, so each folder is judged once.
        if folder not in self._key_folders:
            self._key_folders[folder] = any(map(self._keys.has, (folder, *folder.parents)))
        return self._key_folders[folder]


class _Places:
    """Paths that are recognised under any name: by a hard link, or where letter case is ignored."""

    def __init__(self, paths: set[Path]) -> None:
        self._paths = paths
        self._identities = {identity for path in paths if (identity := _identity(path))}

    def has(self, path: Path) -> bool:
        return path in self._paths or _identity(path) in self._identities


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


@contextmanager
def opened_folder(folder: Path, *, create: bool = False) -> Iterator[int]:
    """A descriptor for a resolved folder, reached without following any link.

    File tools have the runner's rights. A background command could otherwise put a link on a path after it
    was checked, and so lead a tool to a file that the command itself cannot open.
    """
    descriptor = os.open(folder.anchor, _PASS_THROUGH)
    try:
        for name in folder.parts[1:]:
            if create and not os.access(name, os.F_OK, dir_fd=descriptor):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
            parent, descriptor = descriptor, os.open(name, _PASS_THROUGH, dir_fd=descriptor)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


def open_resolved(path: str | Path, flags: int) -> int:
    """An opener for `open` that follows no link, for the reason given in `opened_folder`."""
    file = Path(path)
    with opened_folder(file.parent) as folder:
        return os.open(file.name or ".", flags | os.O_NOFOLLOW, dir_fd=folder)


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror}.") from None
