"""Tokens, kept as hashes."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, delete, insert, select, tuple_

from noeta_client import v1 as pb
from noeta_client.contract.limits import DEFAULT_PAGE
from noeta_client.errors import InvalidRequest
from noeta_server.store.db.tables import tokens
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller, Role

ROLES = {
    pb.TOKEN_ROLE_READ: Role.READ,
    pb.TOKEN_ROLE_CLIENT: Role.CLIENT,
    pb.TOKEN_ROLE_RUNNER: Role.RUNNER,
    pb.TOKEN_ROLE_ADMIN: Role.ADMIN,
}


def create(batch: Batch, request: pb.CreateTokenRequest, digest: bytes, by: str) -> pb.TokenInfo:
    namespace, name = request.namespace, request.name
    earlier = batch.db.scalar(select(tokens.c.request_id).where(_named(namespace, name)).with_for_update())
    if earlier is not None:
        if not earlier or earlier != request.request_id:
            raise InvalidRequest(
                f"The namespace {namespace} already has a token named {name!r}; "
                "revoke it or choose another name"
            )
        revoke(batch, namespace, name)
    info = pb.TokenInfo(
        name=name, namespace=namespace, role=request.role, created_at=batch.now, created_by=by
    )
    row = {"digest": digest, "request_id": request.request_id, "info": info.SerializeToString()}
    batch.db.execute(insert(tokens).values(namespace=namespace, name=name, **row))
    return info


def revoke(batch: Batch, namespace: str, name: str) -> bytes | None:
    """Delete a token. Returns its hash, or None if there was no such token."""
    digest = batch.db.scalar(select(tokens.c.digest).where(_named(namespace, name)).with_for_update())
    batch.db.execute(delete(tokens).where(_named(namespace, name)))
    return None if digest is None else bytes(digest)


def find(db: Connection, digests: Sequence[bytes]) -> dict[bytes, Caller]:
    rows = db.execute(select(tokens.c.digest, tokens.c.info).where(tokens.c.digest.in_(digests)))
    return {bytes(digest): caller_of(digest, info) for digest, info in rows}


def caller_of(digest: bytes, stored_info: bytes) -> Caller:
    info = pb.TokenInfo.FromString(stored_info)
    return Caller(info.name, info.namespace, ROLES[info.role], bytes(digest))


def list_page(db: Connection, request: pb.ListTokensRequest) -> pb.ListTokensResponse:
    count, order = request.page_size or DEFAULT_PAGE, (tokens.c.namespace, tokens.c.name)
    namespace, _, name = request.page_token.partition("/")
    query = select(tokens.c.info).where(tuple_(*order) >= (namespace, name))
    if request.namespace:
        query = query.where(tokens.c.namespace == request.namespace)
    found = [pb.TokenInfo.FromString(info) for info in db.scalars(query.order_by(*order).limit(count + 1))]
    following = f"{found[count].namespace}/{found[count].name}" if len(found) > count else ""
    return pb.ListTokensResponse(tokens=found[:count], next_page_token=following)


def _named(namespace: str, name: str) -> ColumnElement[bool]:
    return (tokens.c.namespace == namespace) & (tokens.c.name == name)
