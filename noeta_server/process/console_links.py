"""What a server prints about its console, and the links that sign in to it."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from noeta_client import v1 as pb
from noeta_client.connection import Target
from noeta_client.errors import NoetaError

if TYPE_CHECKING:
    from noeta_server.rpc.server import RunningStore
    from noeta_server.web import RunningWeb


def sign_in_link(url: str, made: pb.CreateSignInLinkResponse) -> str:
    """The secret is in the fragment, which neither a browser nor a link previewer sends to a server."""
    return f"{url}/#link={made.secret}"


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
