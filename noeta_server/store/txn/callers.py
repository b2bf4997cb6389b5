"""Who is calling the store."""

from enum import Flag, auto
from typing import NamedTuple


class Role(Flag):
    READ = auto()
    CLIENT = auto()
    RUNNER = auto()
    ADMIN = auto()
    # The store's own token. It is an admin of the default namespace, and also manages every namespace's
    # tokens.
    ROOT = auto()
    # The secret of a sign-in link, which can only be exchanged for a session.
    LINK = auto()


class Caller(NamedTuple):
    # This name is recorded as `by` on the items that the caller posts.
    name: str
    namespace: str
    role: Role = Role.CLIENT
    # The hash of its token. It is empty for the root token, which is not in the database.
    token_digest: bytes = b""
    # The hash of the session or sign-in link that the caller presented in place of its token, if it did.
    session_digest: bytes = b""


ROOT = Caller(name="admin", namespace="default", role=Role.ROOT)
