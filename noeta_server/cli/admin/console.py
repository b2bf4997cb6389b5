"""`noeta console`."""

from typing import Annotated
from urllib.parse import urlsplit

from typer import BadParameter, Option

from noeta_client import SyncClient
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.options import Json, Store, Token
from noeta_server.cli.output.terminal import acknowledge
from noeta_server.process.console_links import sign_in_link


def _web_address(text: str) -> str:
    parts = urlsplit(text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise BadParameter("give an address such as https://noeta.example.com, with no ? or #")
    return parts.geturl().rstrip("/")


Url = Annotated[
    str | None,
    Option(
        "--url",
        metavar="URL",
        envvar="NOETA_CONSOLE_URL",
        parser=_web_address,
        help="Where your browser reaches the console, if a proxy or a balancer stands before it.",
    ),
]


def console(url: Url = None, json: Json = False, store: Store = None, token: Token = None) -> None:
    """Print a link that signs in to the console as your token. It works once, within five minutes."""
    # No store is started for this command: it would have no console, and would stop with the command.
    with SyncClient(store, token=token) as client:
        made, address = client.create_sign_in_link(), client.address
    if not (url or made.console_url):
        raise CommandError(
            f"the store at {address} serves no console; start one with `noeta serve`, "
            "or give another store's with --url"
        )
    link = sign_in_link(url or reachable_url(made.console_url, address), made)
    acknowledge({"link": link, "expires_at": made.expires_at}, link, json)


def reachable_url(url: str, store_address: str) -> str:
    """A console that listens on every interface is reached by the same host name as its store."""
    parts = urlsplit(url)
    if parts.hostname not in ("0.0.0.0", "::"):
        return url
    return f"{parts.scheme}://{store_address.rpartition(':')[0]}:{parts.port}"
