"""The store's HTTP port: its option, its default, and the link to the console."""

import sys
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from typer import Option

from noeta_client.connection import DEFAULT_ADDRESS, Target, saved_token
from noeta_server.defaults import FREE_PORT

if TYPE_CHECKING:
    from pathlib import Path

    from noeta_server.web import RunningWeb

_DEFAULT_HTTP = "127.0.0.1:7471"

Http = Annotated[
    str | None,
    Option(
        metavar="HOST:PORT",
        envvar="NOETA_HTTP",
        help=f"The HTTP API and the console, or `off`. {_DEFAULT_HTTP}; a free port if --listen is changed.",
    ),
]


def http_address(given: str | None, listen: str) -> str | None:
    if given := (given or "").strip():
        return None if given.lower() == "off" else given
    return _DEFAULT_HTTP if listen == DEFAULT_ADDRESS else FREE_PORT


def console_link(web: "RunningWeb", token: str, home: "Path") -> str:
    """It signs in only where the output is unlikely to be a deployment's log."""
    is_private = Target(web.address).is_local and token == saved_token(home)
    if is_private or sys.stdout.isatty():
        return f"{web.url}/#token={quote(token, safe='')}"
    return f"{web.url}/"
