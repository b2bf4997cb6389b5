"""What a store keeps in its home for local clients: the root token and its address."""

import os
import secrets
import tempfile
from pathlib import Path

from noeta_client.connection import TOKEN_TEXT
from noeta_client.connection.home import token_path
from noeta_server.startup import StartupError


def default_token(home: Path, given: str | None) -> str:
    """Return the given token, else NOETA_TOKEN, else the one in the home, which is created if missing."""
    source = "the store's settings or NOETA_TOKEN"
    token = given or os.environ.get("NOETA_TOKEN")
    if not token:
        path = token_path(home)
        if not path.exists():
            write_private(path, secrets.token_urlsafe(32))
        source, token = str(path), path.read_text(encoding="utf-8-sig", errors="replace")
    token = token.strip()
    if not (token and TOKEN_TEXT.fullmatch(token)):
        raise StartupError(f"The token in {source} must be printable ASCII with no spaces; fix or remove it")
    return token


def write_private(path: Path, line: str) -> None:
    """Write a file with mode 0600. It is replaced in one step, so no reader ever sees half of it."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}", delete=False) as file:
        file.write(line + "\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def withdraw_address(path: Path, address: str) -> None:
    """Remove the address, unless a store on another database has since written its own."""
    if path.exists() and path.read_text().strip() == address:
        path.unlink(missing_ok=True)
