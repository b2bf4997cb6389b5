"""`noeta schedule add`, `list`, `pause`, `resume` and `delete`."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from typer import Argument, Option, Typer

from noeta_client import v1 as pb
from noeta_client.contract.labels import parse_labels
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.examples import epilog
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.ids import for_table
from noeta_server.cli.common.inputs import message_text, read_config
from noeta_server.cli.common.options import Config, Json, Labels, Priority, Store, Text, Token
from noeta_server.cli.output.terminal import acknowledge, write_list

app = Typer(help="Run agents and workflows by the clock.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="The schedule's name.")]


@app.command(epilog=epilog("schedule add"))
def add(
    name: Name,
    cron: Annotated[str, Argument(metavar="CRON", help="Five fields in quotes, such as '0 9 * * MON-FRI'.")],
    text: Text,
    agent: Annotated[str, Option(metavar="NAME", help="The agent or workflow to run.")],
    time_zone: Annotated[str, Option(metavar="ZONE", help="An IANA name, such as Europe/Berlin.")] = "UTC",
    config: Config = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="Each task's queue.")] = None,
    label: Labels = None,
    priority: Priority = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Add a schedule, or replace the one of that name."""
    text, settings = message_text(text), read_config(config)
    with open_client(store, token) as client:
        _show(
            client.put_schedule(
                name,
                cron,
                agent,
                text,
                time_zone=time_zone,
                config=settings,
                queue=queue,
                priority=priority,
                labels=parse_labels(label or ()),
            ),
            json,
        )


@app.command("list", epilog=epilog("schedule list"))
def list_all(json: Json = False, store: Store = None, token: Token = None) -> None:
    """List the schedules by name."""
    with open_client(store, token) as client:
        found = client.schedules()
    write_list(found, "schedules", ["NAME", "CRON", "ZONE", "AGENT", "NEXT", "LAST"], _row, json)


@app.command(epilog=epilog("schedule pause"))
def pause(name: Name, json: Json = False, store: Store = None, token: Token = None) -> None:
    """Stop a schedule from firing."""
    with open_client(store, token) as client:
        _show(client.pause_schedule(name), json)


@app.command(epilog=epilog("schedule resume"))
def resume(name: Name, json: Json = False, store: Store = None, token: Token = None) -> None:
    """Let a schedule fire again, from its next time on."""
    with open_client(store, token) as client:
        _show(client.resume_schedule(name), json)


@app.command(epilog=epilog("schedule delete"))
def delete(name: Name, json: Json = False, store: Store = None, token: Token = None) -> None:
    """Remove a schedule. Its tasks go on."""
    with open_client(store, token) as client:
        if not client.delete_schedule(name):
            raise CommandError(f"there is no schedule named {name!r}; `noeta schedule list` shows them")
    acknowledge({"deleted": name}, f"deleted {name}", json)


def _show(schedule: pb.Schedule, as_json: bool) -> None:
    state = "is paused" if schedule.paused else f"next fires at {_next(schedule)}"
    acknowledge(schedule, f"{schedule.definition.name} {state}", as_json)


def _next(schedule: pb.Schedule) -> str:
    at = datetime.fromtimestamp(schedule.next_at, ZoneInfo(schedule.definition.time_zone))
    return f"{at:%Y-%m-%d %H:%M %Z}"


def _row(schedule: pb.Schedule) -> list[str]:
    each = schedule.definition
    upcoming = "paused" if schedule.paused else _next(schedule)
    last = schedule.last_error or for_table(schedule.last_task_id)
    return [each.name, each.cron, each.time_zone, each.agent, upcoming, last]
