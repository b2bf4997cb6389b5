"""Runs a shell command in a process group that outlives neither the call nor this process."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from noeta_client.contract.limits import BLOB_BYTES, MIB
from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.tool import ToolError
from noeta_server.threads import in_thread
from noeta_server.tools.shell.environment import Environment
from noeta_server.tools.shell.sandbox import Launch, Sandbox
from noeta_server.tools.shell.temporary import temporary_folder

# Leaves room in a blob for the line that says how the command ended.
OUTPUT_BYTES = BLOB_BYTES - 1024
# Standard input is a pipe that only the runner holds. A guard inside the group waits for it to close, which
# even kill -9 brings about, and then kills the group. The command itself reads from /dev/null.
_GUARDED = """\
exec 3<&0 </dev/null
(trap '' HUP INT TERM; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 &)
exec "$@" 3<&-
"""
_REFUSALS = (b"Permission denied", b"Read-only file system")


class Command:
    """One run of a command, with standard output and error as one stream."""

    def __init__(
        self, line: str, ctx: ToolContext, environment: Environment, sandbox: Sandbox | None
    ) -> None:
        self._line, self._environment, self._sandbox = line, environment, sandbox
        self._cwd, self._workspace, self._home = ctx.cwd, ctx.workspace, ctx.home
        self._over = asyncio.Event()
        self.output = bytearray()
        # Why it was ended early, if it was.
        self.killed = ""
        self.exit_code: int | None = None
        self._advice = ""

    @property
    def advice(self) -> str:
        """A word on the sandbox, if the output suggests that the command ran into it."""
        return self._advice if any(words in self.output for words in _REFUSALS) else ""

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
        resources = ExitStack()
        preparing = asyncio.ensure_future(in_thread(lambda: resources.enter_context(self._prepared())))

        async def release() -> None:
            # A thread cannot be cancelled, so what it is still preparing must be waited for.
            await asyncio.gather(preparing, return_exceptions=True)
            await in_thread(resources.close)

        try:
            try:
                launch = await asyncio.shield(preparing)
                process = self._start(launch)
            except (OSError, ValueError) as error:
                raise ToolError(f"The command could not start: {error}") from None
            self._advice = launch.advice
            await self._follow(process, seconds)
        finally:
            await asyncio.shield(release())

    async def _follow(self, process: "subprocess.Popen[bytes]", seconds: float | None) -> None:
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

    def _start(self, launch: Launch) -> "subprocess.Popen[bytes]":
        shell = shutil.which("bash") or "/bin/sh"
        # Popen uses vfork on Linux. uvloop's subprocesses fork, which runs gRPC's fork handlers.
        return subprocess.Popen(
            ["/bin/sh", "-c", _GUARDED, "sh", *launch.arguments, shell, "-c", self._line],
            cwd=self._cwd,
            env=launch.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=launch.descriptors,
            start_new_session=True,
        )

    @contextmanager
    def _prepared(self) -> Iterator[Launch]:
        if self._sandbox is None:
            yield Launch(self._environment.variables({}))
            return
        with temporary_folder() as folder:
            # Programs keep their caches in the user's home by default, where a command cannot write.
            caches = {"XDG_CACHE_HOME": f"{folder}/cache", "npm_config_cache": f"{folder}/npm"}
            variables = self._environment.variables({"TMPDIR": str(folder), **caches})
            with self._sandbox.launch(self._workspace, self._home, folder, variables) as launch:
                yield launch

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
