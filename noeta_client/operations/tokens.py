"""Managing tokens. Each operation is safe to resend."""

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.operations import reads
from noeta_client.operations.requests import random_key
from noeta_client.transport.session import Session, Steps


def create_token(
    session: Session, name: str, role: str, *, namespace: str | None = None
) -> Steps[pb.CreateTokenResponse]:
    """Make a token with the role "read", "client", "runner" or "admin". Its `secret` is shown only once."""
    fields = {"name": name, "role": role, "namespace": namespace, "request_id": random_key()}
    request = from_builtins(fields, pb.CreateTokenRequest)
    created: pb.CreateTokenResponse = yield from session.call(session.admin.CreateToken, lambda: request)
    return created


def tokens(
    session: Session, *, namespace: str | None = None, limit: int | None = None
) -> Steps[list[pb.TokenInfo]]:
    """The tokens of one namespace, or of all that the caller manages."""
    request = from_builtins({"namespace": namespace}, pb.ListTokensRequest)
    return reads.listed(session, session.admin.ListTokens, request, "tokens", limit)


def revoke_token(session: Session, name: str, *, namespace: str | None = None) -> Steps[bool]:
    """End a token and its open calls, and return whether there was one."""
    request = from_builtins({"name": name, "namespace": namespace}, pb.RevokeTokenRequest)
    return bool((yield from session.call(session.admin.RevokeToken, lambda: request)).existed)


def create_sign_in_link(session: Session) -> Steps[pb.CreateSignInLinkResponse]:
    """Make the secret of a link that signs in to the console as this token, once and within five minutes."""
    made: pb.CreateSignInLinkResponse = yield from session.call(
        session.sessions.CreateSignInLink, pb.CreateSignInLinkRequest
    )
    return made
