"""The option for the store's HTTP port, and its default."""

from typing import Annotated

from typer import Option

from noeta_client.connection import DEFAULT_ADDRESS
from noeta_server.defaults import FREE_PORT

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
