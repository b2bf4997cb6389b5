"""Runs a shell command in a process group that outlives neither the call nor this process."""

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from noeta_client.limits import BLOB_BYTES, MIB
from noeta_server.tools.base import ToolError
from noeta_server.tools.environment import tool_environment
from noeta_server.tools.threads import in_thread

# Leaves room in a blob for the line that says how the command ended.
OUTPUT_BYTES = BLOB_BYTES - 1024
# Standard input is a pipe that only the runner holds. A guard inside the group waits for it to close, which
# even kill -9 brings about, and then kills the group. The command itself reads from /dev/null.
_GUARDED = """\
exec 3<&0 </dev/null
(trap '' HUP INT TERM; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 &)
exec "$0" -c "$1" 3<&-
"""


class Command:
    """One run of a command, with standard output and error as one stream."""

    def __init__(self, line: str, cwd: Path) -> None:
        self._line, self._cwd = line, cwd
        self._over = asyncio.Event()
        self.output = bytearray()
        # Why it was ended early, if it was.
        self.killed = ""
        self.exit_code: int | None = None

    @property
    def ending(self) -> str:
        if self.killed:
            return f"was killed: {self.killed}"
        if self.exit_code is not None and self.exit_code < 0:
            return f"was ended by signal {-self.exit_code}"
        return f"exited with code {self.exit_code}"

    def kill(self, why: str) -> None:
        self.killed = self.killed or why
        self._over.set()

    async def run(self, seconds: float | None) -> None:
        """Return, or be cancelled, with the whole group killed."""
        process = self._start()
        assert process.stdin and process.stdout
        loop, pipe = asyncio.get_running_loop(), process.stdout.fileno()
        exited = asyncio.ensure_future(in_thread(process.wait))
        exited.add_done_callback(lambda _: self._over.set())
        with process.stdin, process.stdout:
            try:
                os.set_blocking(pipe, False)
                loop.add_reader(pipe, self._read, pipe)
                await asyncio.wait_for(self._over.wait(), seconds)
            except TimeoutError:
                self.kill(f"it timed out after {seconds:g} s")
            finally:
                loop.remove_reader(pipe)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            # Not to the end of the pipe, which a daemon that left the group may hold open.
            while self._read(pipe):
                pass
        self.exit_code = await exited

    def _start(self) -> "subprocess.Popen[bytes]":
        # Popen uses vfork on Linux. uvloop's subprocesses fork, which runs gRPC's fork handlers.
        try:
            return subprocess.Popen(
                ["/bin/sh", "-c", _GUARDED, shutil.which("bash") or "/bin/sh", self._line],
                cwd=self._cwd,
                env=tool_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ToolError(f"The command could not start: {error}") from None

    def _read(self, pipe: int) -> bool:
        """Take what is waiting, and return whether there may be more."""
        try:
            data = os.read(pipe, MIB)
        except BlockingIOError:
            return False
        room = OUTPUT_BYTES - len(self.output)
        self.output += data[:room]
        if len(data) > room:
            self.kill(f"its output reached the limit of {BLOB_BYTES // MIB} MiB")
        if not data:
            asyncio.get_running_loop().remove_reader(pipe)
        return 0 < len(data) <= room
