"""What a store keeps in its home: the root token and its address, and its key."""

import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from noeta_client.connection import TOKEN_TEXT
from noeta_client.connection.home import token_path
from noeta_client.errors import InvalidRequest
from noeta_server.startup import StartupError
from noeta_server.store import KEY_VARIABLE

_KEY_CHARS = 32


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


def secrets_key(home: Path, given: str | None = None) -> Callable[[], str]:
    """How to get the key for secrets: the given one, else NOETA_SECRETS_KEY, else a file in the home."""
    given = given or os.environ.get(KEY_VARIABLE, "").strip()
    if given and len(given) < _KEY_CHARS:
        raise StartupError(
            f"{KEY_VARIABLE} needs {_KEY_CHARS} characters or more; try `openssl rand -hex 32`"
        )

    def from_home() -> str:
        path = home / "secrets.key"
        # Stores on PostgreSQL may share a home, and must not each write a key.
        with FileLock(home / "secrets.lock"):
            if not path.exists():
                write_private(path, secrets.token_hex(32))
        if len(key := path.read_text().strip()) < _KEY_CHARS:
            raise InvalidRequest("The file secrets.key in the store's home is damaged; restore it")
        return key

    return lambda: given or from_home()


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
