"""`noeta check`: load the app, keep its own output out of the way, and end with a code for a pipeline."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated, NoReturn, TextIO

from typer import Exit, Option

from noeta_client.connection import Target, find_target
from noeta_client.errors import NoetaError
from noeta_server.cli.common.exits import ExitCode
from noeta_server.cli.common.options import App, Build, Json, Store, Token
from noeta_server.cli.output.progress import Progress, bar
from noeta_server.cli.output.terminal import report_error
from noeta_server.startup import StartupError

if TYPE_CHECKING:
    from noeta_server.cli.check.report import Report
    from noeta_server.sdk.agent import Agent
    from noeta_server.sdk.workflow import Workflow


def check(
    app: App,
    queue: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only the tasks of this queue. Repeatable.")
    ] = None,
    build: Build = None,
    ignore_blocked: Annotated[
        bool, Option("--ignore-blocked", help="Do not exit 1 for tasks that are blocked already.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit 1 also for tasks that may block later, or would fail.")
    ] = False,
    timeout: Annotated[
        float,
        Option(metavar="SECONDS", min=0.1, max=86400, help="How long code may run without waiting."),
    ] = 30.0,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Say what deploying APP would do to the open tasks. Writes nothing; exits 1 if any would block."""
    from noeta_server.cli.check.report import Report
    from noeta_server.kernel.task.errors import describe
    from noeta_server.process.app import load_app

    stderr = sys.stderr
    try:
        target = find_target(store, token)
        with Report() as report:
            with (
                Progress(lambda: f"checking {bar(report.checked, report.total)}"),
                _silenced(),
            ):
                asyncio.run(
                    _check(load_app(app), (build or "").strip(), target, queue or [], timeout, report, stderr)
                )
            report.write(as_json=json)
    # Exit code 1 must mean only that a task would block, so no error may be left to end the process.
    except (Exception, SystemExit) as error:
        report_error(str(error) if isinstance(error, NoetaError | StartupError) else describe(error))
        raise Exit(ExitCode.NOT_CHECKED) from None
    raise Exit(report.exit_code(ignore_blocked=ignore_blocked, strict=strict))


async def _check(
    app: "list[Agent | Workflow]",
    build: str,
    target: Target,
    queues: list[str],
    timeout: float,
    report: "Report",
    stderr: TextIO,
) -> None:
    from noeta_server.programs.check.checker import Checker
    from noeta_server.programs.check.reader import Reader
    from noeta_server.programs.check.watchdog import Watchdog
    from noeta_server.programs.loading import load_programs
    from noeta_server.runner.program import name_versions

    async with AsyncExitStack() as stack:
        programs = await load_programs(app, stack)
        name_versions(programs, build)
        reader = Reader(target)
        stack.push_async_callback(reader.channel.close)
        watchdog = stack.enter_context(Watchdog(timeout, partial(_give_up, stderr)))
        checker = Checker(reader, programs, queues, watchdog)
        async for found in checker.findings():
            report.total = checker.total
            report.add(found)


def _give_up(stderr: TextIO, why: str) -> NoReturn:
    with redirect_stderr(stderr):
        report_error(why)
    os._exit(ExitCode.NOT_CHECKED)


@contextmanager
def _silenced() -> Iterator[None]:
    """Drop what the app prints. It would break the JSON, and put tasks' contents in a pipeline's log."""
    with ExitStack() as stack:
        # It stays open, because a logging handler that the app makes may keep it.
        nowhere = open(os.devnull, "w", encoding="utf-8", errors="replace")  # noqa: SIM115
        # Child processes and C libraries write to the descriptor itself.
        saved = os.dup(1)
        stack.callback(os.close, saved)
        stack.callback(os.dup2, saved, 1)
        stack.callback(sys.stdout.flush)
        os.dup2(nowhere.fileno(), 1)
        stack.enter_context(redirect_stdout(nowhere))
        stack.enter_context(redirect_stderr(nowhere))
        yield
