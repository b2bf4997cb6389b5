"""SessionService: signing in to the console."""

from noeta_client import v1 as pb
from noeta_client.errors import BadToken
from noeta_server.rpc.access.keyring import LINK_PREFIX, LINK_REFUSED, SESSION_PREFIX, Keyring, new_secret
from noeta_server.store import Caller, Store
from noeta_server.store.access.tokens import ROLES

_TOKEN_ROLES = {role: token_role for token_role, role in ROLES.items()}


class SessionService:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        # The process that runs this store sets the address once its HTTP port is open.
        self.console_url = ""

    async def GetCaller(self, request: pb.GetCallerRequest, caller: Caller) -> pb.GetCallerResponse:
        role = _TOKEN_ROLES.get(caller.role, pb.TOKEN_ROLE_ADMIN)
        return pb.GetCallerResponse(name=caller.name, namespace=caller.namespace, role=role)

    async def CreateSignInLink(
        self, request: pb.CreateSignInLinkRequest, caller: Caller
    ) -> pb.CreateSignInLinkResponse:
        secret = new_secret(LINK_PREFIX)
        expires_at = await self._store.create_link(caller, self._keyring.digest(secret))
        return pb.CreateSignInLinkResponse(secret=secret, expires_at=expires_at, console_url=self.console_url)

    async def SignIn(self, request: pb.SignInRequest, caller: Caller) -> pb.SignInResponse:
        secret = new_secret(SESSION_PREFIX)
        expires_at = await self._store.redeem_link(caller, self._keyring.digest(secret))
        self._keyring.forget(caller.session_digest)
        if expires_at is None:
            raise BadToken(LINK_REFUSED)
        return pb.SignInResponse(secret=secret, expires_at=expires_at)

    async def SignOut(self, request: pb.SignOutRequest, caller: Caller) -> pb.SignOutResponse:
        if caller.session_digest:
            await self._store.end_session(caller)
            self._keyring.forget(caller.session_digest)
        return pb.SignOutResponse()
