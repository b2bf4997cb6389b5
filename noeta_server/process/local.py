"""The store and the runner that commands start for themselves.

Commands that run at the same time in one home share a store. Each holds a shared lock on one file,
and a store that one of them started stops when it gets that lock for itself, so it lasts exactly as
long as its last user, however that user ends.
"""

import fcntl
import hashlib
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from noeta_client.connection.home import address_path
from noeta_server.defaults import ASSISTANT_APP, FREE_PORT
from noeta_server.process.children import Child

WORKSPACE_QUEUE = "workspace-"
# Stored tasks name their queue, so this must stay the same wherever the assistant's module is.
_ASSISTANT_IN_QUEUE_NAMES = "noeta_server.assistant"
_USERS_LOCK = "users.lock"
_CHECK_EVERY_S = 1.0


def workspace_queue(app: str) -> str:
    """Name the queue of this folder and app, so that only a runner with both takes the tasks started here."""
    source = str(Path(app).resolve()) if Path(app).is_file() else app
    if app == ASSISTANT_APP:
        source = _ASSISTANT_IN_QUEUE_NAMES
    return WORKSPACE_QUEUE + hashlib.sha256(os.fsencode(f"{Path.cwd()}\0{source}")).hexdigest()[:16]


def wait_until_unused(home: Path) -> None:
    """Wait until no command uses the store. The lock is then kept, so that no new one finds it stopping."""
    fcntl.flock(os.open(home / _USERS_LOCK, os.O_RDWR), fcntl.LOCK_EX)


def _locked(path: Path, mode: int, stack: ExitStack) -> int:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    stack.callback(os.close, descriptor)
    fcntl.flock(descriptor, mode)
    return descriptor


@contextmanager
def shared_store(home: Path) -> Iterator[tuple[str, int]]:
    """Keep a store up in the home. Yields its address, and a descriptor whose holders count as users."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        use = _locked(home / _USERS_LOCK, fcntl.LOCK_SH, stack)
        address = _ensure_store(home, FREE_PORT)
        finished = threading.Event()
        stack.callback(finished.set)
        threading.Thread(target=_keep_up, args=(home, address, finished), daemon=True).start()
        yield address, use


@contextmanager
def any_store(home: Path) -> Iterator[str]:
    """Yields the address of the store that is up in the home, or else of a shared one.

    One that was already up is never replaced: its owner may be restarting it.
    """
    with ExitStack() as stack:
        # A store that is up can be used from a home that cannot be written.
        with suppress(OSError):
            _locked(home / _USERS_LOCK, fcntl.LOCK_SH, stack)
        yield _running_store(home) or stack.enter_context(shared_store(home))[0]


def _keep_up(home: Path, address: str, finished: threading.Event) -> None:
    """Restart the store if it dies, at the address where the client and the runner are already retrying."""
    while not finished.wait(_CHECK_EVERY_S):
        # A start that keeps failing is reported by the client, as a store that it cannot reach.
        with suppress(ChildProcessError):
            _ensure_store(home, address)


def _ensure_store(home: Path, listen: str) -> str:
    with ExitStack() as stack:
        _locked(home / "start.lock", fcntl.LOCK_EX, stack)
        if address := _running_store(home):
            return address
        arguments = ["store", "--shared", "--http=off", f"--home={home}", f"--listen={listen}"]
        store = Child(arguments, os.environ, home / "store.log")
        stack.callback(store.release)
        return store.started().address


def _running_store(home: Path) -> str | None:
    try:
        address = address_path(home).read_text().strip()
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), _CHECK_EVERY_S).close()
    except (OSError, ValueError):
        return None
    return address
