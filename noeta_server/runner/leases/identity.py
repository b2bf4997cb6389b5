"""A runner's identity, and finding the dead runner whose tasks it may take at once.

An id is drawn for each process and is never read from a file, because files get copied into images.
"""

import itertools
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from noeta_client import v1 as pb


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
        try:
            lock = FileLock(slots / f"{number}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with lock:
            yield Slot(slots / str(number))
        return
