"""The tokens in use on this replica, kept in step with the database."""

import asyncio
import hashlib
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from noeta_client import v1 as pb
from noeta_client.errors import BadToken, Overloaded, Unavailable
from noeta_server.background import cancel_and_wait
from noeta_server.store import Caller, Role

log = logging.getLogger(__name__)

ROOT = Caller(name="admin", namespace="default", role=Role.ROOT)

_PREFIX = "noeta_"
_REFUSED = "The store refused the token: it is unknown or revoked; set NOETA_TOKEN to one from `noeta token`"
_RECHECK_S = 1.0
# However many unknown tokens arrive, the database gets one query for each pause.
_PAUSE_S = 0.05
_QUERY_TOKENS = 1000
_ROLES = {
    pb.TOKEN_ROLE_READ: Role.READ,
    pb.TOKEN_ROLE_CLIENT: Role.CLIENT,
    pb.TOKEN_ROLE_RUNNER: Role.RUNNER,
    pb.TOKEN_ROLE_ADMIN: Role.ADMIN,
}


def new_secret() -> str:
    return _PREFIX + secrets.token_urlsafe(32)


def digest_of(secret: str) -> bytes:
    """Secrets are 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


@dataclass
class Bearer:
    caller: Caller
    # Its calls under way, which a revocation ends.
    calls: set[asyncio.Timeout] = field(default_factory=set)


class Keyring:
    def __init__(
        self, root_token: str, find: Callable[[Sequence[bytes]], Awaitable[dict[bytes, pb.TokenInfo]]]
    ) -> None:
        self._find = find
        self._root = digest_of(root_token)
        self._known = {self._root: Bearer(ROOT)}
        self._wanted: set[bytes] = set()
        self._stirred = asyncio.Event()
        # Whether the next query for the wanted tokens succeeded.
        self._looked: asyncio.Future[bool] = asyncio.Future()

    async def __aenter__(self) -> Self:
        self._rounds = [asyncio.create_task(self._look_up()), asyncio.create_task(self._recheck())]
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(self._rounds)

    async def bearer(self, secret: str) -> Bearer:
        digest = digest_of(secret)
        if digest not in self._known and secret.startswith(_PREFIX):
            if len(self._wanted) >= _QUERY_TOKENS:
                raise Overloaded("The store is checking too many unknown tokens; call again after a pause")
            self._wanted.add(digest)
            self._stirred.set()
            if not await asyncio.shield(self._looked):
                raise Unavailable("The store cannot reach its database to check the token; call again")
        if digest not in self._known:
            raise BadToken(_REFUSED)
        return self._known[digest]

    def forget(self, digest: bytes) -> None:
        if bearer := self._known.pop(digest, None):
            for call in bearer.calls:
                call.reschedule(0)

    async def _look_up(self) -> None:
        while True:
            await self._stirred.wait()
            self._stirred.clear()
            wanted, looked = list(self._wanted), self._looked
            self._wanted, self._looked = set(), asyncio.Future()
            found = await self._query(wanted)
            for digest, info in (found or {}).items():
                self._known.setdefault(digest, Bearer(Caller(info.name, info.namespace, _ROLES[info.role])))
            looked.set_result(found is not None)
            await asyncio.sleep(_PAUSE_S)

    async def _recheck(self) -> None:
        """Learn what other replicas have revoked. An outage of the database revokes nothing."""
        while True:
            await asyncio.sleep(_RECHECK_S)
            known = list(self._known.keys() - {self._root})
            for start in range(0, len(known), _QUERY_TOKENS):
                some = known[start : start + _QUERY_TOKENS]
                if (found := await self._query(some)) is not None:
                    for digest in some - found.keys():
                        self.forget(digest)

    async def _query(self, digests: Sequence[bytes]) -> dict[bytes, pb.TokenInfo] | None:
        try:
            return await self._find(digests)
        except (Unavailable, Overloaded):
            return None
        except Exception:
            log.exception("Tokens could not be read")
            return None
