"""Servers as child processes.

A child shares a socket with its parent, the lifeline. It reports its start there, is told there
to stop, and learns from the socket's closing that the parent has gone, even if the parent was killed.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Self

import msgspec

# -P keeps a file in the working directory from shadowing a library.
NOETA = (sys.executable, "-P", "-u", "-m", "noeta_server")
_EXIT_WAIT_S = 2.0
# A parent's orders. They are not signals because a service manager may signal the child too, and a second
# signal would end its drain.
DRAIN, ABORT = b"d", b"a"


class Started(msgspec.Struct):
    """What a child reports to its parent, once, when it has started or failed to."""

    address: str = ""
    agents: list[str] = []
    error: str = ""
    # The files and prompt folders of its app, if the parent is to watch them.
    sources: list[str] = []


class Child:
    """`noeta ARGUMENTS`, writing to `log` or else to this process's standard error."""

    def __init__(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        log: Path | None = None,
        inherit: Sequence[int] = (),
    ) -> None:
        self._name = arguments[0]
        self._log = log
        self._lifeline, theirs = socket.socketpair()
        with theirs, open(log, "ab", opener=_private) if log else nullcontext(sys.stderr) as output:
            self.process = subprocess.Popen(
                [*NOETA, self._name, f"--lifeline={theirs.fileno()}", *arguments[1:]],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno(), *inherit],
                # Ctrl-C goes to the parent alone, which decides what stops and in what order.
                start_new_session=True,
            )

    def started(self) -> Started:
        """Wait until the child serves, or raise the reason that it cannot."""
        report = self._read_report()
        if report is None:
            raise self.death()
        if report.error:
            raise ChildProcessError(report.error)
        return report

    def report(self) -> Started:
        """As `started`, but the reason is returned as the report's `error`."""
        return self._read_report() or Started(error=f"the {self._name} {self.ending()}")

    def _read_report(self) -> Started | None:
        line = b""
        # A child that dies with an order unread resets the socket.
        with self._lifeline.makefile("rb") as reports, suppress(ConnectionError):
            line = reports.readline()
        if not line:
            self.process.wait()
            return None
        return msgspec.json.decode(line, type=Started)

    def drain(self) -> None:
        self._order(DRAIN)

    def abort(self) -> None:
        self._order(ABORT)

    def _order(self, order: bytes) -> None:
        with suppress(OSError):  # The child has gone.
            self._lifeline.sendall(order)

    def ending(self) -> str:
        code = self.process.returncode
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    def death(self) -> ChildProcessError:
        where = f"see {self._log}, then " if self._log else ""
        return ChildProcessError(
            f"the {self._name} {self.ending()}; {where}run the command again: no recorded step is lost"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ask the child to stop. A runner in the middle of a step records it first, which may take longer."""
        self.process.terminate()
        with self._lifeline, suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_WAIT_S)

    def release(self) -> None:
        self._lifeline.close()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Lifeline:
    """The child's end of the socket that it shares with its parent."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)

    def report(self, started: Started) -> None:
        self._socket.sendall(msgspec.json.encode(started) + b"\n")

    def orders(self) -> Iterator[bytes]:
        """Yield the parent's orders until it has gone."""
        # A parent that dies with the report unread resets the socket.
        with suppress(ConnectionError):
            while order := self._socket.recv(1):
                yield order
