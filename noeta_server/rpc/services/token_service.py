"""The methods of AdminService that manage tokens."""

import re

from noeta_client import v1 as pb
from noeta_client.contract.names import check_name
from noeta_client.errors import Forbidden, InvalidRequest
from noeta_server.rpc.access.keyring import Keyring, digest_of, new_secret
from noeta_server.rpc.validation.fields import check_enum, check_page
from noeta_server.store import ROOT, Caller, Role, Store
from noeta_server.store.tasks.delivery.inbox import BY_DEADLINE

# A name has no colon, so that a token cannot be mistaken for a schedule in an inbox item's `by`.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
_NAMESPACE = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")


class TokenMethods:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring

    async def CreateToken(self, request: pb.CreateTokenRequest, caller: Caller) -> pb.CreateTokenResponse:
        request.namespace = managed_namespace(request.namespace, caller)
        _check_token_name(request.name, request.namespace)
        check_name(request.request_id, "request_id")
        check_enum(request.role, pb.TokenRole.DESCRIPTOR, "role")
        if not request.role:
            raise InvalidRequest("role is required: read, client, runner or admin")
        secret = new_secret()
        token = await self._store.create_token(caller, request, digest_of(secret))
        return pb.CreateTokenResponse(token=token, secret=secret)

    async def ListTokens(self, request: pb.ListTokensRequest, caller: Caller) -> pb.ListTokensResponse:
        check_page(request)
        if request.namespace or caller.role is not Role.ROOT:
            request.namespace = managed_namespace(request.namespace, caller)
        return await self._store.list_tokens(request)

    async def RevokeToken(self, request: pb.RevokeTokenRequest, caller: Caller) -> pb.RevokeTokenResponse:
        namespace = managed_namespace(request.namespace, caller)
        _check_token_name(request.name, namespace)
        if digest := await self._store.revoke_token(namespace, request.name):
            self._keyring.forget(digest)
        return pb.RevokeTokenResponse(existed=digest is not None)


def managed_namespace(namespace: str, caller: Caller) -> str:
    if namespace in ("", caller.namespace):
        return caller.namespace
    if caller.role is not Role.ROOT:
        raise Forbidden(f"The token {caller.name!r} manages only the namespace {caller.namespace}")
    if not _NAMESPACE.fullmatch(namespace):
        raise InvalidRequest(
            "namespace must be 1 to 64 lower-case letters, digits or . _ - and start with a letter or digit"
        )
    return namespace


def _check_token_name(name: str, namespace: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequest(
            "name must be 1 to 64 letters, digits or . _ @ - and start with a letter or digit"
        )
    if name.lower() == BY_DEADLINE:
        raise InvalidRequest(f"The name {name!r} is reserved for answers that a deadline gives")
    if (name.lower(), namespace) == (ROOT.name, ROOT.namespace):
        raise InvalidRequest(f"The name {name!r} is reserved for the root token, which is set at the start")
