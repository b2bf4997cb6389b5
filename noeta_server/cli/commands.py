"""The commands, and how their errors are shown."""

import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from noeta_client.errors import NoetaError
from noeta_server.cli.common.examples import epilog
from noeta_server.cli.common.exits import CommandError, ExitCode
from noeta_server.cli.output.terminal import report_error, write

# For each panel of the help, its commands and where in this package they are.
_PANELS = {
    "Run an agent": {"demo": "run.demo.demo", "run": "run.conversation.run", "chat": "run.conversation.chat"},
    "Work with tasks": {
        "tasks": "manage.tasks.tasks",
        "show": "manage.show.show",
        "events": "manage.tasks.events",
        "send": "manage.tasks.send",
        "signal": "manage.tasks.signal",
        "fork": "manage.tasks.fork",
        "cancel": "manage.tasks.cancel",
        "resume": "manage.tasks.resume",
        "retry": "manage.failures.retry",
        "resolve": "manage.failures.resolve",
        "dismiss": "manage.failures.dismiss",
        "schedule": "manage.schedules.app",
        "limit": "manage.limits.app",
    },
    "Answer an agent": {
        "pending": "manage.pending.pending",
        "approve": "manage.pending.approve",
        "deny": "manage.pending.deny",
        "answer": "manage.pending.answer",
    },
    "Control spending": {"usage": "manage.budgets.usage", "budget": "manage.budgets.budget"},
    "Keep and move data": {
        "export": "admin.data.export",
        "import": "admin.data.import_",
        "backup": "admin.data.backup",
        "delete": "admin.data.delete",
    },
    "Servers": {
        "serve": "serve.servers.serve",
        "store": "serve.servers.store",
        "runner": "serve.servers.runner",
        "runners": "manage.runners.runners",
        "console": "admin.console.console",
        "check": "check.command.check",
        "verify": "admin.verify.verify",
        "token": "admin.tokens.app",
        "webhook": "admin.webhooks.app",
    },
}


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Hide passwords in usage errors, which quote an argument that may be a database's URL."""
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            from noeta_server.telemetry.logs import without_passwords

            error.message = without_passwords(error.message)
            raise


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        write(f"noeta {version('noeta-grpc')}")
        raise typer.Exit


def _noeta(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run AI agents durably. Start with `noeta demo`."""


def build(wanted: str = "") -> typer.Typer:
    """Build the app with only the wanted command, if it exists: loading the others would slow its start."""
    app = typer.Typer(
        cls=_Commands,
        callback=_noeta,
        epilog=epilog(""),
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    every = [(name, place, panel) for panel, places in _PANELS.items() for name, place in places.items()]
    for name, place, panel in [each for each in every if each[0] == wanted] or every:
        module, attribute = place.rsplit(".", 1)
        command = getattr(import_module(f"{__package__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel, epilog=epilog(name))
        else:
            app.command(name, rich_help_panel=panel, epilog=epilog(name))(command)
    return app


def dispatch() -> None:
    try:
        build(*sys.argv[1:2])(prog_name="noeta")
    except (NoetaError, CommandError, OSError) as error:
        report_error(str(error))
        raise SystemExit(ExitCode.FAILED) from None
