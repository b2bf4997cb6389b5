"""The commands, and how their errors are shown."""

from collections.abc import Callable

import typer

from noeta_client.errors import NoetaError
from noeta_server.cli import (
    budgets,
    conversation,
    data,
    demo,
    pending,
    schedules,
    servers,
    show,
    tasks,
    tokens,
    verify,
)
from noeta_server.cli.exits import CommandError, ExitCode
from noeta_server.cli.terminal import report_error

_GROUPS: dict[str, list[Callable[..., None]]] = {
    "Run an agent": [demo.demo, conversation.run, conversation.chat],
    "Work with tasks": [
        tasks.tasks,
        show.show,
        tasks.events,
        tasks.send,
        tasks.signal,
        tasks.fork,
        tasks.cancel,
    ],
    "Answer an agent": [pending.pending, pending.approve, pending.deny, pending.answer],
    "Control spending": [budgets.usage, budgets.budget],
    "Keep and move data": [data.export, data.import_, data.backup, data.delete],
    "Servers": [servers.serve, servers.store, servers.runner, verify.verify],
}


def dispatch() -> None:
    app = typer.Typer(
        help="Run AI agents durably. Start with `noeta demo`.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for panel, commands in _GROUPS.items():
        for command in commands:
            app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)
    app.add_typer(schedules.app, name="schedule", rich_help_panel="Work with tasks")
    app.add_typer(tokens.app, name="token", rich_help_panel="Servers")
    try:
        app(prog_name="noeta")
    except (NoetaError, CommandError, OSError) as error:
        report_error(str(error))
        raise SystemExit(ExitCode.FAILED) from None
