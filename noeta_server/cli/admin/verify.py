"""`noeta verify`."""

from typing import Annotated

from typer import Argument, Exit, Option

from noeta_client import SyncClient
from noeta_client import v1 as pb
from noeta_client.errors import TaskNotFound
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.exits import ExitCode
from noeta_server.cli.common.ids import resolve
from noeta_server.cli.common.options import Json, Store, Token
from noeta_server.cli.output.progress import Progress
from noeta_server.cli.output.terminal import note, one_line, write, write_json


def verify(
    task: Annotated[str | None, Argument(metavar="[ID]", help="Only this task.")] = None,
    repair: Annotated[bool, Option("--repair", help="Rebuild the rows that differ from their logs.")] = False,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Check every log, and every task's rows against its log."""
    tasks = events = problems = repaired = 0
    repairable = False
    with (
        open_client(store, token) as client,
        Progress(lambda: f"verifying: {tasks:,} tasks, {events:,} events") as progress,
    ):
        for checked in client.verify(None if task is None else _whole_id(client, task), repair=repair):
            tasks, events = tasks + checked.tasks, events + checked.events
            for problem in checked.problems:
                problems, repaired = problems + 1, repaired + problem.repaired
                repairable |= not repair and problem.repairable
                with progress.hidden():
                    write_json(problem) if json else write(_line(problem))
    note(f"tasks: {tasks:,}, events: {events:,}, problems: {problems:,}, repaired: {repaired:,}")
    if repairable:
        note("`noeta verify --repair` rebuilds the rows from the logs")
    if problems > repaired:
        raise Exit(ExitCode.FAILED)


def _whole_id(client: SyncClient, typed: str) -> str:
    try:
        return resolve(client, typed)
    except TaskNotFound:
        # A log that has lost its row is found only by its whole id.
        return typed.strip()


def _line(problem: pb.Problem) -> str:
    place = f" event {problem.seq}" if problem.seq else ""
    line = f"{problem.task_id}{place}: {problem.rule}: {one_line(problem.detail, 2000)}"
    return f"{line} (repaired)" if problem.repaired else line
