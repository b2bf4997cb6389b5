"""Blobs: content named by its hash and kept in chunks, so that reading a range costs only that range.

A large blob is written and deleted a few chunks at a time, and is not found meanwhile.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, exists, func, or_, select, update

from noeta_client import v1 as pb
from noeta_client.content import attachment_of
from noeta_client.contract.limits import MIB
from noeta_client.errors import BlobNotFound
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Lookup, Statement, arg, insert_into, insert_new
from noeta_server.store.db.tables import blob_chunks, blob_uses, blobs, hidden_logs, origins
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS, Parts, Room, in_parts
from noeta_server.store.txn.rows import TaskRow
from noeta_server.store.txn.writer import Writer

# The chunk size is part of the stored format, so it must not change.
_CHUNK_BYTES = MIB

_ARRIVING, _DISCARDED = "arriving", "discarded"

_INSERT, _INSERT_CHUNK, _TIE = insert_into(blobs), insert_into(blob_chunks), insert_into(blob_uses)
_INSERT_NEW, _INSERT_NEW_CHUNK = insert_new(blobs), insert_new(blob_chunks)
_UNTIE = Statement(delete(blob_uses).where(blob_uses.c.task_key == arg(0), blob_uses.c.blob_id == arg(1)))
_NAMED = blobs.c.namespace == arg(0), blobs.c.id == arg(1)
_SIZE = Statement(select(blobs.c.size).where(*_NAMED, blobs.c.state.is_(None)))
_HOLD = Lookup(
    lambda ids: (
        select(blobs.c.id, blobs.c.state)
        .where(blobs.c.namespace == arg(0), blobs.c.id.in_(ids))
        .order_by(blobs.c.id)
        .with_for_update(read=True, key_share=True)
    ),
    fixed=1,
)
_RENEW = Statement(update(blobs).values(created_at=arg(2)).where(*_NAMED))
# Each row is a log's key and the id of a blob that the log uses.
USES = Lookup(lambda keys: select(blob_uses).where(blob_uses.c.task_key.in_(keys)).order_by(*blob_uses.c))
_SET_STATE = Statement(update(blobs).values(state=arg(2), created_at=arg(3)).where(*_NAMED))
_DROP = Statement(delete(blobs).where(*_NAMED))
_DROPS_AT_ONCE = 64
_CHUNKS_OF_ROW = blob_chunks.c.namespace == blobs.c.namespace, blob_chunks.c.blob_id == blobs.c.id
_CHUNKS = blob_chunks.c.namespace == arg(0), blob_chunks.c.blob_id == arg(1)
_CHUNK_SIZES = Statement(select(blob_chunks.c.start, func.length(blob_chunks.c.data)).where(*_CHUNKS))
_CHUNK = Statement(select(blob_chunks.c.data).where(*_CHUNKS, blob_chunks.c.start == arg(2)))
_DROP_CHUNK = Statement(delete(blob_chunks).where(*_CHUNKS, blob_chunks.c.start == arg(2)))


class Piece(NamedTuple):
    """One chunk of a blob. An empty blob has one empty piece."""

    blob_id: str
    size: int
    start: int
    data: bytes | memoryview

    @property
    def is_last(self) -> bool:
        return self.start + len(self.data) == self.size


def _pieces(blob_id: str, data: bytes | bytearray) -> list[Piece]:
    view, size = memoryview(data), len(data)
    return [Piece(blob_id, size, start, view[start:end]) for start, end in spans(pb.GetBlobRequest(), size)]


def put(batch: Batch, namespace: str, blob_id: str, data: bytes | bytearray, task_id: str) -> None:
    """Store a blob in one transaction."""
    states = dict(_HOLD.rows(batch.db, [blob_id], namespace))
    if blob_id not in states:
        batch.db.defer(_INSERT, (namespace, blob_id, len(data), batch.now, None))
        for piece in _pieces(blob_id, data) if data else ():
            batch.db.defer(_INSERT_CHUNK, (namespace, blob_id, piece.start, piece.data))
    elif states[blob_id] is None:
        batch.db.defer(_RENEW, (namespace, blob_id, batch.now))
    else:
        receive(batch, namespace, _pieces(blob_id, data), batch.now)
    if task_id and (task := batch.tasks.find(namespace, task_id)):
        tie(batch, task, [blob_id])


async def upload(
    writer: Writer, parts: Parts, namespace: str, blob_id: str, data: bytes, task_id: str
) -> None:
    """Store a blob of any size."""
    whole = partial(put, namespace=namespace, blob_id=blob_id, data=data, task_id=task_id)
    if len(data) <= _CHUNK_BYTES:
        return await writer.submit(whole)

    def add(batch: Batch, pieces: list[Piece]) -> bool:
        """Store some pieces. Returns whether the blob is complete."""
        receive(batch, namespace, pieces, batch.now)
        if complete := bool(hold(batch, namespace, [blob_id])):
            whole(batch)
        return complete

    # The pieces are cycled through, so that the upload starts again if the blob is discarded partway.
    for pieces in cycle(in_parts(_pieces(blob_id, data), lambda piece: len(piece.data))):
        if await parts.submit(partial(add, pieces=pieces)):
            break
    return None


def receive(batch: Batch, namespace: str, pieces: Sequence[Piece], at: float) -> bool:
    """Store the pieces that are missing.

    Returns whether each blob whose last piece is among them is complete.
    """
    db, sizes = batch.db, {piece.blob_id: piece.size for piece in pieces}
    _INSERT_NEW.run(db, [(namespace, blob_id, sizes[blob_id], at, _ARRIVING) for blob_id in sorted(sizes)])
    rows = _lock(db, namespace, sizes)
    lacking = {row.id: row for row in rows if row.state is not None}
    for piece in pieces:
        if piece.data and piece.blob_id in lacking:
            batch.db.defer(_INSERT_NEW_CHUNK, (namespace, piece.blob_id, piece.start, piece.data))
    chunks = select(func.count()).where(*_CHUNKS_OF_ROW).scalar_subquery()
    counted = select(blobs.c.id).where(*_among(namespace, lacking), chunks * _CHUNK_BYTES >= blobs.c.size)
    complete = set(batch.db.scalars(counted))
    for blob_id, row in lacking.items():
        state = None if blob_id in complete else _ARRIVING
        batch.db.defer(_SET_STATE, (namespace, blob_id, state, max(at, row.created_at)))
    complete |= {row.id for row in rows if row.state is None}
    return all(piece.blob_id in complete for piece in pieces if piece.is_last)


def _among(namespace: str, ids: Collection[str]) -> tuple[ColumnElement[bool], ...]:
    return blobs.c.namespace == namespace, blobs.c.id.in_(ids)


def _lock(db: AnyConnection, namespace: str, ids: Collection[str]) -> Sequence[Any]:
    return db.execute(
        select(blobs).where(*_among(namespace, ids)).order_by(blobs.c.id).with_for_update()
    ).all()


def hold(batch: Batch, namespace: str, ids: Iterable[str]) -> set[str]:
    """Return the ids of those blobs that exist, and lock them so that nobody discards them during this
    transaction.
    """
    rows = _HOLD.rows(batch.db, sorted(ids), namespace)
    return {blob_id for blob_id, state in rows if state is None}


def named_in(batch: Batch, namespace: str, say: pb.Say) -> set[str]:
    """Return the blobs of a message's images and documents.

    Raises if one is missing, since it would fail every later turn.
    """
    ids = {file.blob_id for file in map(attachment_of, say.message.content) if file} - {""}
    if ids and (missing := ids - hold(batch, namespace, ids)):
        raise _missing(min(missing))
    return ids


def tie(batch: Batch, task: TaskRow, blob_ids: Iterable[str]) -> None:
    for blob_id in blob_ids:
        untie(batch, task.key, blob_id)
        batch.db.defer(_TIE, (task.key, blob_id))


def untie(batch: Batch, key: int, blob_id: str) -> None:
    batch.db.defer(_UNTIE, (key, blob_id))


def size_of(db: AnyConnection, namespace: str, blob_id: str) -> int:
    row = _SIZE.first(db, namespace, blob_id)
    if row is None:
        raise _missing(blob_id)
    return int(row[0])


def spans(request: pb.GetBlobRequest, size: int) -> Iterator[tuple[int, int]]:
    """Split the requested range at chunk boundaries. An empty range gives one empty span."""
    start = min(request.offset, size)
    end = min(start + request.length, size) if request.HasField("length") else size
    while (boundary := start - start % _CHUNK_BYTES + _CHUNK_BYTES) < end:
        yield start, boundary
        start = boundary
    yield start, end


def read_span(db: AnyConnection, namespace: str, blob_id: str, start: int, end: int) -> bytes:
    if start == end:
        return b""
    base = start - start % _CHUNK_BYTES
    # Each span is read in a transaction of its own, so the blob may have gone since the last.
    if (row := _CHUNK.first(db, namespace, blob_id, base)) is None:
        raise _missing(blob_id)
    return bytes(row[0][start - base : end - base])


def used_by(db: AnyConnection, keys: Sequence[int]) -> set[str]:
    return {blob_id for _, blob_id in USES.rows(db, keys)}


def unused(db: AnyConnection, uploaded_by: float) -> dict[str, list[str]]:
    """The ids of some blobs that no log uses, by namespace."""
    kept = blobs.c.state.is_distinct_from(_DISCARDED)
    query = select(blobs.c.namespace, blobs.c.id).where(blobs.c.created_at <= uploaded_by, kept, _is_unused())
    found: dict[str, list[str]] = {}
    for namespace, blob_id in db.execute(query.limit(PART_TASKS)):
        found.setdefault(namespace, []).append(blob_id)
    return found


def discard_unused(batch: Batch, namespace: str, uploaded_by: Mapping[str, float]) -> None:
    """Discard each of these blobs, unless a log uses it or it was uploaded after the time given for it."""
    if not uploaded_by:
        return
    # The blobs are locked first, so that the next statement sees any use that their last lock holder added.
    old = [row.id for row in _lock(batch.db, namespace, uploaded_by) if row.created_at <= uploaded_by[row.id]]
    batch.db.execute(update(blobs).values(state=_DISCARDED).where(*_among(namespace, old), _is_unused()))


def any_discarded(db: AnyConnection) -> bool:
    return db.scalar(select(blobs.c.id).where(blobs.c.state == _DISCARDED).limit(1)) is not None


def drop_discarded(batch: Batch, room: Room) -> bool:
    """Delete some of what is left of discarded blobs. Returns whether that was all."""
    query = select(blobs.c.namespace, blobs.c.id).where(blobs.c.state == _DISCARDED).limit(_DROPS_AT_ONCE)
    # A locked blob is skipped, because another store is either deleting it or uploading it again.
    names = batch.db.execute(query.with_for_update(skip_locked=True)).all()
    for name in names:
        for start, size in _CHUNK_SIZES.rows(batch.db, *name):
            if not room.take(size):
                return False
            batch.db.defer(_DROP_CHUNK, (*name, start))
        batch.db.defer(_DROP, tuple(name))
    return len(names) < _DROPS_AT_ONCE


def _is_unused() -> ColumnElement[bool]:
    # Two namespaces may each have a blob with the same id, so only uses in the blob's own namespace count.
    uses = [
        exists().where(
            blob_uses.c.blob_id == blobs.c.id,
            owner.c.key == blob_uses.c.task_key,
            owner.c.namespace == blobs.c.namespace,
        )
        for owner in (origins, hidden_logs)
    ]
    return ~or_(*uses)


def _missing(blob_id: str) -> BlobNotFound:
    return BlobNotFound(f"There is no blob {blob_id!r}; upload it with PutBlob")
