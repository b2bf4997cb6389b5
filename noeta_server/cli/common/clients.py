"""Where the commands that only talk to a store get their client."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from noeta_client import SyncClient
from noeta_client.connection.home import database_path, home
from noeta_server.process.local import any_store


@contextmanager
def open_client(address: str | None, token: str | None) -> Iterator[SyncClient]:
    """Connect to the store. With no address and no store running, start one on the home's database."""
    with ExitStack() as stack:
        if not address and database_path(home()).is_file():
            address = stack.enter_context(any_store(home()))
        yield stack.enter_context(SyncClient(address, token=token))
