"""The store's default token, and who its bearer is."""

import os
import re
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path

from noeta_client.errors import BadToken
from noeta_client.home import token_path
from noeta_server.serving import StartupError
from noeta_server.store import Caller

# What a metadata value can carry unchanged.
_USABLE = re.compile(r"[!-~]+")


def authenticator(token: str) -> Callable[[str], Caller]:
    expected, admin = token.encode(), Caller(namespace="default", name="admin")

    def authenticate(given: str) -> Caller:
        if not secrets.compare_digest(given.encode(errors="replace"), expected):
            raise BadToken("The store refused the token; set NOETA_TOKEN to what `noeta token` prints there")
        return admin

    return authenticate


def default_token(home: Path, given: str | None) -> str:
    """The token given, else NOETA_TOKEN, else the home's, which is made if need be."""
    source = "the store's settings or NOETA_TOKEN"
    token = given or os.environ.get("NOETA_TOKEN")
    if not token:
        path = token_path(home)
        if not path.exists():
            write_private(path, secrets.token_urlsafe(32))
        source, token = str(path), path.read_text(encoding="utf-8-sig", errors="replace")
    token = token.strip()
    if not _USABLE.fullmatch(token):
        raise StartupError(f"The token in {source} must be printable ASCII with no spaces; fix or remove it")
    return token


def write_private(path: Path, line: str) -> None:
    """Write a file with mode 0600, so that no reader or crash meets half of it."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}", delete=False) as file:
        file.write(line + "\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
