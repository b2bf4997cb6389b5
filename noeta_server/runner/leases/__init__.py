"""Keeping a runner's leases, through a helper process.

A thread would not do: tools that compute keep the interpreter's lock from it, and one call into C can keep
that lock for minutes.
"""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path

from noeta_client import v1 as pb
from noeta_client.connection import Target

_log = logging.getLogger(__name__)
# It is run by its path, which spares it the import of this package.
_RENEWER = Path(__file__).with_name("renewer.py")


class _Renewer:
    """The runner's end of renewer.py."""

    def __init__(self, target: Target, interval_s: float, request: pb.RenewRequest) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", _RENEWER, str(theirs.fileno()), str(interval_s), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ctrl-C only drains the runner, which needs its leases until it has finished.
                start_new_session=True,
            )
        self._pipe.send((target, request.SerializeToString()))

    def renew(self, request: pb.RenewRequest) -> pb.RenewResponse:
        """Waits until the store has answered. Raises OSError or EOFError if the process has ended."""
        self._pipe.send_bytes(request.SerializeToString())
        return pb.RenewResponse.FromString(self._pipe.recv_bytes())

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


@contextmanager
def renewing(
    target: Target,
    lease_s: float,
    request: Callable[[], pb.RenewRequest],
    report: Callable[[pb.RenewResponse], None],
) -> Iterator[None]:
    """Both functions are called on another thread."""
    stop, replacing = threading.Event(), threading.Lock()
    # A third of the lease, so that one lost renewal does not hand tasks to another runner.
    interval_s = lease_s / 3
    renewer = _Renewer(target, interval_s, request())

    def renew_until_stopped() -> None:
        nonlocal renewer
        pause_s = interval_s
        while not stop.wait(pause_s):
            try:
                response, pause_s = renewer.renew(request()), interval_s
            except (OSError, EOFError):
                with replacing, suppress(OSError):
                    if not stop.is_set():
                        _log.warning("the process that renews leases has ended; starting another")
                        renewer.stop()
                        renewer, pause_s = _Renewer(target, interval_s, request()), interval_s / 10
            else:
                if not stop.is_set():
                    report(response)

    threading.Thread(target=renew_until_stopped, name="noeta-renew", daemon=True).start()
    try:
        yield
    finally:
        with replacing:
            stop.set()
            renewer.stop()
