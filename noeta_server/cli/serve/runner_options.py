"""The options of a runner, which `serve` and a supervisor pass on to the runners that they start."""

from pathlib import Path
from typing import Annotated

from typer import Option

from noeta_server.defaults import ACTIVE_TASKS, CONCURRENCY

RunnerListen = Annotated[
    str, Option(metavar="HOST:PORT", envvar="NOETA_RUNNER_LISTEN", help="The runner's own address.")
]
Concurrency = Annotated[
    int | None,
    Option(
        metavar="N",
        envvar="NOETA_CONCURRENCY",
        min=1,
        help=f"Tasks that each runner holds at once. By default {ACTIVE_TASKS}, "
        f"and up to {CONCURRENCY:,} while the rest wait for a model.",
    ),
]
Processes = Annotated[
    int,
    Option(metavar="N", envvar="NOETA_PROCESSES", min=1, help="Runners to keep up; each uses one core."),
]
Workspace = Annotated[
    Path,
    Option(
        envvar="NOETA_WORKSPACE",
        exists=True,
        file_okay=False,
        resolve_path=True,
        help="The folder that file tools stay inside.",
    ),
]
Queues = Annotated[
    list[str] | None,
    Option(metavar="NAME", envvar="NOETA_QUEUE", help="A queue to serve in place of `default`. Repeatable."),
]


def work_flags(
    concurrency: int | None, workspace: Path, queues: list[str] | None, build: str | None
) -> list[str]:
    flags = [f"--workspace={workspace}", *(f"--queue={name}" for name in queues or ())]
    flags += [f"--concurrency={concurrency}"] if concurrency else []
    return flags + ([f"--build={build}"] if build else [])
