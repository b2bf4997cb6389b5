"""Works out what one command may touch, and the arguments that start it within those limits."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from noeta_server.sdk.tool import ToolError
from noeta_server.tools.private import key_paths, noeta_paths, real_path
from noeta_server.tools.shell.sandbox import landlock, support
from noeta_server.tools.shell.sandbox.programs import DEVICES, program_paths
from noeta_server.tools.shell.sandbox.seccomp import socket_filter

_SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Launch:
    """How to start a command. With only `variables`, it starts unconfined."""

    variables: dict[str, str]
    # These go before the command's own arguments.
    arguments: tuple[str, ...] = ()
    # The launcher must inherit these.
    descriptors: tuple[int, ...] = ()
    # What to tell the model when the command was refused something.
    advice: str = ""


class Sandbox:
    """The limits of one `Shell`. Paths are resolved now, so that no command can redirect them with a link."""

    def __init__(self, read: Iterable[Path], write: Iterable[Path], *, network: bool) -> None:
        self._read = {real_path(path) for path in read}
        self._write = {real_path(path) for path in write}
        self._programs = {path: real_path(path) for path in program_paths()}
        self._keys = key_paths()
        # A Unix socket can lead to a service that runs commands, such as Docker or systemd. An older Landlock
        # cannot tell those from the command's own sockets, so there the command gets none.
        self._filter = socket_filter(unix=landlock.version() >= landlock.UNIX_SOCKETS, network=network)

    @contextmanager
    def launch(
        self, workspace: Path, home: Path, temporary: Path, variables: dict[str, str]
    ) -> Iterator[Launch]:
        """Start the command inside this block. Entering it reads folders, so do that in a thread."""
        own = noeta_paths(home)
        if _within(workspace, own):
            raise ToolError(f"The workspace, {workspace}, is in the Noeta home, which is closed to tools.")
        writable = {path for path in (workspace, temporary, *self._write) if not _within(path, own)}
        if _within(home, writable):
            # Otherwise a command could create the home, and choose what Noeta later finds there.
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
        keys = _apart_from(self._keys | key_paths(), writable | self._read)
        closed = _outermost(path for path in (*own, *keys) if os.path.exists(path))
        # Links inside a writable tree are a command's to change, so they open nothing.
        programs = {real for path, real in self._programs.items() if not _within(path, writable)}
        enclosed = [path for path in closed if _within(path, writable)]
        mounts = _mounts(writable, enclosed, temporary) if support.can_mount() else None

        ruleset = landlock.Ruleset()
        try:
            for path in _outermost(programs | self._read):
                if not _within(path, closed):
                    ruleset.allow(path, landlock.READ, without=closed)
            for path in (*writable, *DEVICES):
                ruleset.allow(path, landlock.WRITE, without=() if mounts else enclosed)
            yield Launch(
                support.launcher_variables(mounts, (ruleset.descriptor, self._filter), variables),
                support.LAUNCHER,
                (ruleset.descriptor,),
                _advice(workspace, [] if mounts else enclosed),
            )
        finally:
            os.close(ruleset.descriptor)


def _mounts(writable: set[Path], enclosed: list[Path], temporary: Path) -> support.Mounts:
    # Devices can be written on a read-only mount, and /dev/ptmx stops working when it is mounted alone.
    trees = _outermost(path for path in writable if os.path.exists(path) and not path.is_char_device())
    # A mount point cannot be renamed. If a folder above a covered path could be, the next command would find
    # the path's contents uncovered under the new name.
    above = {folder for path in enclosed for folder in path.parents if _within(folder, trees)}
    binds = [(folder, folder) for folder in sorted(above.difference(trees))]
    # Semaphores and shared memory are files in /dev/shm, so the command gets its temporary folder there too.
    in_use = _within(_SHARED_MEMORY, trees) or any(_within(tree, [_SHARED_MEMORY]) for tree in trees)
    if _SHARED_MEMORY.is_dir() and not in_use:
        binds.append((temporary, _SHARED_MEMORY))
    return (
        [bytes(tree) for tree in trees],
        [(bytes(source), bytes(target)) for source, target in binds],
        [bytes(path) for path in enclosed],
    )


def _advice(workspace: Path, uncovered: list[Path]) -> str:
    advice = f"Commands are confined: they can write in {workspace} and $TMPDIR, and read little else."
    if uncovered:
        advice += (
            f" {uncovered[0]} is private, and this system has no mount namespaces to hide it with, so"
            " nothing can be created or removed directly in the folders above it. Work in another existing"
            " folder, or ask the user to keep it outside the workspace."
        )
    return advice


def _apart_from(keys: Iterable[Path], named: Collection[Path]) -> Iterator[Path]:
    """The key paths that stay closed. Naming one opens it, and naming a part of one opens only that part."""
    for path in keys:
        if path in named:
            continue
        if any(_within(each, [path]) for each in named):
            yield from _apart_from((entry for entry in path.iterdir() if not entry.is_symlink()), named)
        else:
            yield path


def _within(path: Path, trees: Iterable[Path]) -> bool:
    return any(path.parts[: len(tree.parts)] == tree.parts for tree in trees)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(paths):
        if not _within(path, kept[-1:]):
            kept.append(path)
    return kept
