"""A runner's identity: a locked slot file in the home, and a count of its uses."""

import itertools
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from noeta_client import v1 as pb


@contextmanager
def take_slot(home: Path) -> Iterator[pb.RunnerIdentity]:
    """A restart finds its predecessor's slot free, so the store can void the old claims at once."""
    # By host, so that a home baked into an image or on a shared disk gives no two machines one identity.
    host = socket.gethostname()
    slots = home / "runners" / host
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    slots.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        try:
            lock = FileLock(slots / f"{number}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with lock:
            yield _next_incarnation(slots / str(number), host)
        return


def _next_incarnation(path: Path, host: str) -> pb.RunnerIdentity:
    id, _, count = (path.read_text() if path.exists() else "").partition(" ")
    if not count.isdigit():
        id, count = f"{host[:64]}-{secrets.token_hex(6)}", "0"
    identity = pb.RunnerIdentity(id=id, incarnation=int(count) + 1)
    with path.open("w") as file:
        file.write(f"{id} {identity.incarnation}")
        file.flush()
        os.fsync(file.fileno())
    return identity
