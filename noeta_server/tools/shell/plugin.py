"""Shell commands, in the foreground or as background jobs."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from noeta_client.contract.limits import PAGE_CHARS
from noeta_server.kernel.agent.reducers import Record
from noeta_server.sdk.context import TaskView, ToolContext
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.tool import ToolError, ToolOutput, tool
from noeta_server.tools.shell.commands import Command
from noeta_server.tools.shell.environment import Environment
from noeta_server.tools.shell.sandbox import Sandbox, why_unavailable

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e7)]
Offset = Annotated[int, msgspec.Meta(ge=0)]
Paths = Iterable[str | os.PathLike[str]]

FOREGROUND_SECONDS = 120.0
MAX_JOBS = 16
_STOPPED = "you stopped it"


class Shell(Plugin):
    """The tools `shell`, `read_job` and `stop_job`. Its state is what is recorded of each job, by name.

    Args:
        read: More files and folders that commands may read.
        write: More files and folders that commands may read and write.
        env: More of the runner's variables to pass on, as names or patterns; or a dict of variables to set.
        network: False leaves commands no network, not even loopback.
        confine: False runs commands with all of the runner's rights.
    """

    name = "shell"

    def __init__(
        self,
        *,
        read: Paths = (),
        write: Paths = (),
        env: Iterable[str] | Mapping[str, str] = (),
        network: bool = True,
        confine: bool = True,
    ) -> None:
        for option, value in {"read": read, "write": write, "env": env}.items():
            if isinstance(value, str | os.PathLike):
                raise TypeError(f"Shell: {option} takes a list, not a single string or path")
        if not (confine or network):
            raise ValueError("Shell: network=False needs confinement, so it cannot go with confine=False")
        if confine and (reason := why_unavailable()):
            raise RuntimeError(f"{reason}; use Shell(confine=False) to run them unconfined")
        self._environment = Environment(env, inherit=not confine)
        self._sandbox = Sandbox(_existing(read), _existing(write), network=network) if confine else None
        self.tools = (
            tool(self.shell, approval=True),
            tool(self.read_job, read_only=True),
            tool(self.stop_job, retry_safe=True),
        )
        self._running: dict[tuple[str, str], Command] = {}

    def initial(self) -> dict[str, Any]:
        return {}

    def reduce(self, state: dict[str, Any], record: Record) -> dict[str, Any]:
        if record.kind in ("started", "ended"):
            state[record.data["job"]] = record.data
        return state

    def on_pickup(self, view: TaskView) -> None:
        for job, known in view.state.items():
            # A fork knows of its source's jobs, which may well be running.
            if known.get("task") == view.task_id and job not in view.jobs:
                ending = "was killed when its runner stopped"
                view.record("ended", {"job": job, "ending": ending})
                view.send(f"Job {job} {ending}. Its output is lost, and it may have done part of its work.")

    async def shell(
        self, ctx: ToolContext, command: str, timeout: Seconds | None = None, background: bool = False
    ) -> ToolOutput:
        """Run a shell command in the working folder, with no input, and get its output and exit code.

        Each call has a new shell, and whatever it leaves running is killed when it exits.
        Put temporary files in $TMPDIR, which may be emptied after each call.

        Args:
            timeout: Seconds after which it is killed. By default 120, or no limit in the background.
            background: Return at once with a job's name. A message will tell you when the job ends.
        """
        if not command.strip():
            raise ToolError("The command is empty.")
        process = Command(command, ctx, self._environment, self._sandbox)
        if background:
            return self._start_job(ctx, process, timeout)
        await process.run(timeout or FOREGROUND_SECONDS)
        failed = bool(process.exit_code or process.killed)
        text = process.output.decode(errors="replace")
        # First, because the model is shown only the start of a long result.
        if failed or not text:
            text = f"[{_summary(process)}]\n{text}"
        return ToolOutput(text, failed, {"exit_code": process.exit_code})

    async def read_job(self, ctx: ToolContext, job: str, offset: Offset = 0) -> str:
        """Read what a background job has written so far, and whether it has ended.

        Args:
            offset: The byte of the output to start from.
        """
        output: bytes | bytearray
        if process := self._running.get((ctx.task_id, job)):
            status, output = "is running", process.output
        else:
            status = _ending(ctx, job)
            blob_id = ctx.state[job].get("blob_id")
            output = await ctx.get_blob(blob_id) if blob_id else b""
        page = output[offset : offset + PAGE_CHARS]
        place = f"Bytes {offset} to {offset + len(page)} of {len(output)}"
        return f"[Job {job} {status}. {place}.]\n{page.decode(errors='replace')}"

    async def stop_job(self, ctx: ToolContext, job: str) -> str:
        """Kill a background job and everything that it started."""
        if process := self._running.get((ctx.task_id, job)):
            process.kill(_STOPPED)
            return f"Stopped job {job}."
        return f"Job {job} {_ending(ctx, job)}."

    def _start_job(self, ctx: ToolContext, process: Command, seconds: float | None) -> ToolOutput:
        if len(ctx.jobs) >= MAX_JOBS:
            raise ToolError(f"This task already has {MAX_JOBS} jobs running; stop one or wait for it.")
        job = f"job-{ctx.idempotency_key[:8]}"
        ctx.keep_claim(job, functools.partial(self._run_job, job, process, seconds))
        ctx.record("started", {"job": job, "task": ctx.task_id})
        return ToolOutput(f"Started job {job}. A message will tell you when it ends.", meta={"job": job})

    async def _run_job(self, job: str, process: Command, seconds: float | None, view: TaskView) -> None:
        self._running[view.task_id, job] = process
        try:
            await process.run(seconds)
            ending = process.ending
            blob_id = await view.put_blob(bytes(process.output)) if process.output else ""
        except ToolError as error:
            ending, blob_id = f"failed ({error})", ""
        finally:
            self._running.pop((view.task_id, job), None)
        ended = {"job": job, "ending": ending, "exit_code": process.exit_code, "blob_id": blob_id}
        view.record("ended", ended)
        if process.killed != _STOPPED:
            # Output is untrusted, so it reaches the model as a tool's result and never as a system message.
            view.send(f"Job {job} {ending}. It wrote {len(process.output)} bytes, which read_job shows.")


def _existing(paths: Paths) -> list[Path]:
    found = [Path(path).expanduser() for path in paths]
    for path in found:
        if not path.exists():
            raise ValueError(f"Shell: {path} cannot be opened to commands, because it does not exist")
    return found


def _summary(process: Command) -> str:
    return f"The command {process.ending}. {process.advice}".strip()


def _ending(ctx: ToolContext, job: str) -> str:
    """What is known of a job that has no process here."""
    if job not in ctx.state:
        raise ToolError(f"There is no job {job!r}. The jobs are: {', '.join(ctx.state) or 'none'}.")
    unrecorded = "has just ended; read it again" if job in ctx.jobs else "belongs to another task"
    return str(ctx.state[job].get("ending", unrecorded))
