"""The tokens, sessions and sign-in links in use on this replica, kept in step with the database."""

import asyncio
import hashlib
import hmac
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from noeta_client.errors import BadToken, Overloaded, Unavailable
from noeta_server.background import cancel_and_wait
from noeta_server.store import ROOT, Caller, Role

log = logging.getLogger(__name__)

_PREFIX = "noeta_"
# The random part of a secret has no dot, so no token can begin like a link or a session.
LINK_PREFIX = "noeta_link."
SESSION_PREFIX = "noeta_session."
LINK_REFUSED = "This sign-in link has been used or has expired; run `noeta console` to get another"
SESSION_REFUSED = "This session has ended; run `noeta console` to get a link that signs in again"
_REFUSED = "The store refused the token: it is unknown or revoked; set NOETA_TOKEN to one from `noeta token`"
_RECHECK_S = 1.0
# Unknown tokens are lookup up together, with this pause between queries, so they cannot flood the database.
_PAUSE_S = 0.05
_QUERY_TOKENS = 1000


def new_secret(prefix: str = _PREFIX) -> str:
    return prefix + secrets.token_urlsafe(32)


def digest_of(secret: str) -> bytes:
    """Secrets are 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


@dataclass
class Bearer:
    caller: Caller
    # The calls that are under way with this secret. Revoking the secret ends them.
    calls: set[asyncio.Timeout] = field(default_factory=set)


class Keyring:
    def __init__(
        self, root_token: str, find: Callable[[Sequence[bytes]], Awaitable[dict[bytes, Caller]]]
    ) -> None:
        self._find = find
        self._root = digest_of(root_token)
        self._known = {self._root: Bearer(ROOT)}
        self._wanted: set[bytes] = set()
        self._has_wanted = asyncio.Event()
        # This future says whether the next query for the wanted tokens succeeded.
        self._next_lookup: asyncio.Future[bool] = asyncio.Future()

    async def __aenter__(self) -> Self:
        self._rounds = [asyncio.create_task(self._look_up()), asyncio.create_task(self._recheck())]
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(self._rounds)

    def digest(self, secret: str) -> bytes:
        """Links and sessions are hashed with the root token as a key, so changing that token ends them."""
        if secret.startswith((LINK_PREFIX, SESSION_PREFIX)):
            return hmac.digest(self._root, digest_of(secret), "sha256")
        return digest_of(secret)

    async def bearer(self, secret: str) -> Bearer:
        digest = self.digest(secret)
        if digest not in self._known and secret.startswith(_PREFIX):
            if len(self._wanted) >= _QUERY_TOKENS:
                raise Overloaded("The store is checking too many unknown tokens; call again after a pause")
            self._wanted.add(digest)
            self._has_wanted.set()
            if not await asyncio.shield(self._next_lookup):
                raise Unavailable("The store cannot reach its database to check the token; call again")
        if digest not in self._known:
            raise BadToken(_refusal(secret))
        return self._known[digest]

    def forget(self, digest: bytes) -> None:
        """Refuse a secret from now on, and end its calls.

        For a token, do the same for its sessions and links.
        """
        for key, bearer in list(self._known.items()):
            if digest in (key, bearer.caller.token_digest):
                del self._known[key]
                # A link is forgotten by the very call that uses it, and that call must go on to return its
                # session.
                if bearer.caller.role is not Role.LINK:
                    for call in bearer.calls:
                        call.reschedule(0)

    async def _look_up(self) -> None:
        while True:
            await self._has_wanted.wait()
            self._has_wanted.clear()
            wanted, lookup = list(self._wanted), self._next_lookup
            self._wanted, self._next_lookup = set(), asyncio.Future()
            found = await self._query(wanted)
            for digest, caller in (found or {}).items():
                self._known.setdefault(digest, Bearer(caller))
            lookup.set_result(found is not None)
            await asyncio.sleep(_PAUSE_S)

    async def _recheck(self) -> None:
        """Learn what has expired or was revoked elsewhere. An outage of the database revokes nothing."""
        while True:
            await asyncio.sleep(_RECHECK_S)
            known = list(self._known.keys() - {self._root})
            for start in range(0, len(known), _QUERY_TOKENS):
                some = known[start : start + _QUERY_TOKENS]
                if (found := await self._query(some)) is not None:
                    for digest in some - found.keys():
                        self.forget(digest)

    async def _query(self, digests: Sequence[bytes]) -> dict[bytes, Caller] | None:
        try:
            return await self._find(digests)
        except (Unavailable, Overloaded):
            return None
        except Exception:
            log.exception("Tokens could not be read")
            return None


def _refusal(secret: str) -> str:
    if secret.startswith(LINK_PREFIX):
        return LINK_REFUSED
    return SESSION_REFUSED if secret.startswith(SESSION_PREFIX) else _REFUSED
