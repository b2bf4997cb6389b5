"""The store's root token, and the check of every call's token."""

import asyncio
import os
import re
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from google.protobuf.descriptor import MethodDescriptor

from noeta_client.errors import BadToken, Forbidden
from noeta_client.home import token_path
from noeta_server.guards import Door, Guard
from noeta_server.rpc.keyring import Keyring
from noeta_server.rpc.roles import allowed_roles
from noeta_server.serving import StartupError
from noeta_server.store import Caller, Role

# What a metadata value can carry unchanged.
_USABLE = re.compile(r"[!-~]+")


class TokenGuard(Guard):
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    def door(self, method: MethodDescriptor) -> Door:
        return partial(self._admit, method.name, allowed_roles(method))

    @asynccontextmanager
    async def _admit(self, method: str, allowed: Role, token: str) -> AsyncIterator[Caller]:
        bearer = await self._keyring.bearer(token)
        caller = bearer.caller
        if caller.role not in allowed:
            raise Forbidden(
                f"The token {caller.name!r} has the role {_words(caller.role)}, "
                f"and {method} needs {_words(allowed & ~Role.ROOT or allowed)}"
            )
        call = asyncio.timeout(None)
        try:
            async with call:
                bearer.calls.add(call)
                yield caller
        except TimeoutError:
            if call.expired():
                raise BadToken(f"The token {caller.name!r} has been revoked") from None
            raise
        finally:
            bearer.calls.discard(call)


def _words(roles: Role) -> str:
    return " or ".join(str(role.name).lower() for role in roles)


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
