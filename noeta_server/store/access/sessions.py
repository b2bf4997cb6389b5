"""Sign-in links, and the sessions that they become. Both are kept as hashes."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select, update

from noeta_server.store.access.tokens import caller_of
from noeta_server.store.db.tables import sessions, tokens
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import ROOT, Caller, Role

# A link may be printed to a log, so it expires quickly.
LINK_S = 5 * 60
SESSION_S = 30 * 24 * 3600
# Even a token that may only read can sign in, and it must not be able to fill the database.
_MOST_PER_TOKEN = 1000


def create_link(batch: Batch, token_digest: bytes, digest: bytes) -> float:
    """Store a link and return when it expires.

    Expired rows, and the token's oldest over its limit, are deleted.
    """
    surplus = (
        select(sessions.c.digest)
        .where(sessions.c.token_digest == token_digest)
        .order_by(sessions.c.expires_at.desc())
        .offset(_MOST_PER_TOKEN - 1)
    )
    batch.db.execute(delete(sessions).where(sessions.c.expires_at <= batch.now))
    batch.db.execute(delete(sessions).where(sessions.c.digest.in_(surplus)))
    expires_at = batch.now + LINK_S
    batch.db.execute(
        insert(sessions).values(digest=digest, token_digest=token_digest, is_link=True, expires_at=expires_at)
    )
    return expires_at


def redeem_link(batch: Batch, link_digest: bytes, digest: bytes) -> float | None:
    """Returns when the new session expires, or None if the link is used or expired.

    It is a single UPDATE, so that only one of several stores that race for a link can win.
    """
    expires_at = batch.now + SESSION_S
    changed = batch.db.execute(
        update(sessions)
        .where(sessions.c.digest == link_digest, sessions.c.is_link, sessions.c.expires_at > batch.now)
        .values(digest=digest, is_link=False, expires_at=expires_at)
    )
    return expires_at if changed.rowcount else None


def end(batch: Batch, digest: bytes) -> None:
    batch.db.execute(delete(sessions).where(sessions.c.digest == digest))


def find(db: Connection, digests: Sequence[bytes], now: float) -> dict[bytes, Caller]:
    """The links and sessions that have not expired, and whose tokens have not been revoked."""
    rows = db.execute(
        select(sessions.c.digest, sessions.c.is_link, sessions.c.token_digest, tokens.c.info)
        .outerjoin(tokens, tokens.c.digest == sessions.c.token_digest)
        .where(sessions.c.digest.in_(digests), sessions.c.expires_at > now)
    )
    found = {}
    for digest, is_link, token_digest, info in rows:
        if token_digest and info is None:
            continue
        owner = caller_of(token_digest, info) if token_digest else ROOT
        role = Role.LINK if is_link else owner.role
        found[bytes(digest)] = owner._replace(role=role, session_digest=bytes(digest))
    return found
