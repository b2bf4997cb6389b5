"""The check of every call's token."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from google.protobuf.descriptor import MethodDescriptor

from noeta_client.errors import BadToken, Forbidden
from noeta_server.rpc.access.keyring import SESSION_REFUSED, Keyring
from noeta_server.rpc.access.roles import Rule, rule_for
from noeta_server.store import Caller, Role
from noeta_server.transport.guards import Authorizer, Guard


class TokenGuard(Guard):
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    def authorizer(self, method: MethodDescriptor) -> Authorizer:
        return partial(self._authorize, method.name, rule_for(method))

    def namespace_of(self, caller: Caller) -> str:
        return caller.namespace

    @asynccontextmanager
    async def _authorize(self, method: str, rule: Rule, token: str) -> AsyncIterator[Caller]:
        bearer = await self._keyring.bearer(token)
        caller, allowed = bearer.caller, rule.roles
        if caller.role not in allowed:
            raise Forbidden(
                f"The token {caller.name!r} has the role {_words(caller.role)}, "
                f"and {method} needs {_words(allowed & ~Role.ROOT or allowed)}"
            )
        if caller.session_digest and not rule.for_sessions:
            raise Forbidden(f"A console session cannot call {method}; use the token itself")
        call = asyncio.timeout(None)
        try:
            async with call:
                bearer.calls.add(call)
                yield caller
        except TimeoutError:
            if call.expired():
                revoked = f"The token {caller.name!r} has been revoked"
                raise BadToken(SESSION_REFUSED if caller.session_digest else revoked) from None
            raise
        finally:
            bearer.calls.discard(call)


def _words(roles: Role) -> str:
    return " or ".join(str(role.name).lower() for role in roles)
