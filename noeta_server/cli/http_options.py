"""The store's HTTP port: its option, its default, and what a server prints about its console."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Option

from noeta_client.connection import DEFAULT_ADDRESS, Target
from noeta_client.errors import NoetaError
from noeta_server.cli.console import sign_in_link
from noeta_server.defaults import FREE_PORT

if TYPE_CHECKING:
    from noeta_server.rpc.server import RunningStore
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


def console_address(web: "RunningWeb") -> str:
    return f"console: {web.url}/\n`noeta console` prints a link that signs in"


async def console_link(web: "RunningWeb", store: "RunningStore", mesh: bool) -> str:
    """Away from a terminal, the link is printed only if it is of no use from another machine.

    Whoever reads a deployment's log as it is written could otherwise use the link first.
    """
    if sys.stdout.isatty() or (Target(web.address).is_local and not mesh):
        # A database that cannot be written just now is no reason not to serve.
        with suppress(NoetaError):
            link = sign_in_link(web.url, await store.create_sign_in_link())
            return f"console: {link}\nit works once, within five minutes; `noeta console` prints another"
    return console_address(web)
