"""A runner's identity, and finding the dead runner whose tasks it may take at once.

An id is drawn for each process and is never read from a file, because files get copied into images.
"""

import fcntl
import itertools
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import psutil

from noeta_client import v1 as pb

_LOCKS: set[BinaryIO] = set()


def _close_locks() -> None:
    """A tool's forked workers may outlive the runner, and must not keep its slot locked."""
    while _LOCKS:
        _LOCKS.pop().close()


os.register_at_fork(after_in_child=_close_locks)


def new_identity() -> pb.RunnerIdentity:
    return pb.RunnerIdentity(id=f"{socket.gethostname()[:64]}-{secrets.token_hex(6)}", incarnation=1)


class Slot:
    """A file in the home that one runner at a time keeps locked, and that names the last one to do so."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()
        status = path.stat()
        # A free lock shows that the named runner is dead only if this is the very file that it had locked.
        # A copy has another inode, and a cloned disk is used by a machine that booted at another time.
        self._fingerprint = f"{status.st_dev}:{status.st_ino}:{psutil.boot_time():.0f}"

    def dead_runner(self) -> str:
        fingerprint, _, runner_id = self._path.read_text(errors="replace").partition(" ")
        return runner_id if fingerprint == self._fingerprint else ""

    def occupy(self, runner_id: str) -> None:
        self._path.write_text(f"{self._fingerprint} {runner_id}")


@contextmanager
def take_slot(home: Path) -> Iterator[Slot]:
    # Each host has its own folder, since locks on a shared disk may not reach from one host to another.
    slots = home / "runners" / socket.gethostname()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    slots.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        # The filelock package is not used here: while it is in use, two tools cannot fork at once.
        with (slots / f"{number}.lock").open("ab", buffering=0) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            _LOCKS.add(lock)
            try:
                yield Slot(slots / str(number))
            finally:
                _LOCKS.discard(lock)
            return
