"""The options for the store's HTTP port, and for the addresses in agents' cards."""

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
A2aUrl = Annotated[
    str | None,
    Option(
        "--a2a-url",
        metavar="URL",
        envvar="NOETA_A2A_URL",
        help="Where a proxy exposes the HTTP port, for A2A cards.",
    ),
]
A2aGrpc = Annotated[
    str | None,
    Option(
        "--a2a-grpc",
        metavar="HOST:PORT",
        envvar="NOETA_A2A_GRPC",
        help="Where a proxy exposes the store, for A2A cards.",
    ),
]


def http_address(given: str | None, listen: str) -> str | None:
    if given := (given or "").strip():
        return None if given.lower() == "off" else given
    return _DEFAULT_HTTP if listen == DEFAULT_ADDRESS else FREE_PORT
