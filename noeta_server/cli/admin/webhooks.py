"""`noeta webhook add`, `list` and `remove`."""

from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Option, Typer

from noeta_client import v1 as pb
from noeta_server.cli.admin.tokens import Namespace
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.examples import epilog
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.options import Json, Store, Token
from noeta_server.cli.output.terminal import acknowledge, note, write_list

app = Typer(help="Post requests, blocks and endings to a URL.", no_args_is_help=True)

_EVENTS = "request.opened, task.blocked, task.ended, turn.failed or child.ended; all but the last by default."


@app.command(epilog=epilog("webhook add"))
def add(
    url: Annotated[str, Argument(metavar="URL", help="Where the store posts.")],
    event: Annotated[list[str] | None, Option(metavar="TYPE", help=_EVENTS)] = None,
    namespace: Namespace = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Add a webhook and print its signing secret, which cannot be shown again."""
    with open_client(store, token) as client:
        added = client.add_webhook(url, events=event, namespace=namespace)
    note(f"added {added.webhook.id}")
    acknowledge(added, added.secret, json)


@app.command("list", epilog=epilog("webhook list"))
def list_all(
    namespace: Namespace = None, json: Json = False, store: Store = None, token: Token = None
) -> None:
    """List webhooks, and how their deliveries are going."""
    with open_client(store, token) as client:
        found = client.webhooks(namespace=namespace)
    write_list(found, "webhooks", ["ID", "URL", "PENDING", "DROPPED", "DELIVERED", "LAST ERROR"], _row, json)


@app.command(epilog=epilog("webhook remove"))
def remove(
    webhook: Annotated[str, Argument(metavar="ID", help="The webhook's id.")],
    namespace: Namespace = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Remove a webhook, and the messages that wait for it."""
    with open_client(store, token) as client:
        if not client.remove_webhook(webhook, namespace=namespace):
            raise CommandError(f"there is no webhook {webhook!r}; `noeta webhook list` shows them")
    acknowledge({"removed": webhook}, f"removed {webhook}", json)


def _row(info: pb.Webhook) -> list[str]:
    error = f"{_time(info.last_error_at)}: {info.last_error}" if info.last_error else ""
    return [info.id, info.url, str(info.pending), str(info.dropped), _time(info.last_delivered_at), error]


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M %Z}" if seconds else "never"
