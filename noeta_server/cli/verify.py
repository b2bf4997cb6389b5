"""`noeta verify`."""

import sys
from typing import Annotated

from typer import Argument, Exit, Option

from noeta_client import SyncClient
from noeta_client import v1 as pb
from noeta_server.cli.exits import ExitCode
from noeta_server.cli.options import Json, Store, Token
from noeta_server.cli.terminal import note, one_line, write, write_json


def verify(
    task: Annotated[str | None, Argument(metavar="[ID]", help="Only this task.")] = None,
    repair: Annotated[bool, Option("--repair", help="Rebuild the rows that differ from their logs.")] = False,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Check every log, and every task's rows against its log."""
    tasks = events = problems = repaired = 0
    repairable, counting = False, sys.stderr.isatty()
    with SyncClient(store, token=token) as client:
        for progress in client.verify(task, repair=repair):
            tasks, events = tasks + progress.tasks, events + progress.events
            for problem in progress.problems:
                problems, repaired = problems + 1, repaired + problem.repaired
                repairable |= not repair and problem.repairable
                write_json(problem) if json else write(_line(problem))
            if counting and not progress.problems:
                # The next line is longer, and covers this one.
                sys.stderr.write(f"tasks: {tasks:,}\r")
                sys.stderr.flush()
    note(f"tasks: {tasks:,}, events: {events:,}, problems: {problems:,}, repaired: {repaired:,}")
    if repairable:
        note("`noeta verify --repair` rebuilds the rows from the logs")
    if problems > repaired:
        raise Exit(ExitCode.FAILED)


def _line(problem: pb.Problem) -> str:
    place = f" event {problem.seq}" if problem.seq else ""
    line = f"{problem.task_id}{place}: {problem.rule}: {one_line(problem.detail, 2000)}"
    return f"{line} (repaired)" if problem.repaired else line
