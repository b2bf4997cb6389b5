"""Blobs: content named by its hash and kept in chunks, so that reading a range costs only that range."""

from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, delete, exists, or_, select, update

from noeta_client import v1 as pb
from noeta_client.errors import BlobNotFound
from noeta_client.limits import MIB
from noeta_server.store.batch import Batch
from noeta_server.store.rows import TaskRow
from noeta_server.store.statements import Lookup, Statement, arg, insert_into
from noeta_server.store.tables import blob_chunks, blob_uses, blobs, hidden_logs, origins

# Part of the stored format.
_CHUNK_BYTES = MIB

_INSERT, _INSERT_CHUNK, _TIE = insert_into(blobs), insert_into(blob_chunks), insert_into(blob_uses)
_UNTIE = Statement(delete(blob_uses).where(blob_uses.c.task_key == arg(0), blob_uses.c.blob_id == arg(1)))
_SIZE = Statement(select(blobs.c.size).where(blobs.c.namespace == arg(0), blobs.c.id == arg(1)))
_NAMED = blobs.c.namespace == arg(0), blobs.c.id == arg(1)
_HOLD = Lookup(
    lambda ids: (
        select(blobs.c.id)
        .where(blobs.c.namespace == arg(0), blobs.c.id.in_(ids))
        .order_by(blobs.c.id)
        .with_for_update(read=True, key_share=True)
    ),
    fixed=1,
)
_RENEW = Statement(update(blobs).values(created_at=arg(2)).where(*_NAMED))
# A log's key, and the id of a blob that it uses.
USES = Lookup(lambda keys: select(blob_uses).where(blob_uses.c.task_key.in_(keys)).order_by(*blob_uses.c))
_UNUSED_AT_ONCE = 20
_CHUNK = Statement(
    select(blob_chunks.c.data).where(
        blob_chunks.c.namespace == arg(0), blob_chunks.c.blob_id == arg(1), blob_chunks.c.start == arg(2)
    )
)


def put(batch: Batch, namespace: str, blob_id: str, data: bytes | bytearray, task_id: str) -> None:
    if hold(batch, namespace, [blob_id]):
        batch.write(_RENEW, (namespace, blob_id, batch.now))
    else:
        batch.write(_INSERT, (namespace, blob_id, len(data), batch.now))
        view = memoryview(data)
        for start in range(0, len(data), _CHUNK_BYTES):
            batch.write(_INSERT_CHUNK, (namespace, blob_id, start, view[start : start + _CHUNK_BYTES]))
    if task_id and (task := batch.find(namespace, task_id)):
        tie(batch, task, [blob_id])


def hold(batch: Batch, namespace: str, ids: Iterable[str]) -> set[str]:
    """Those that exist. Nobody else can drop them during this transaction."""
    return {blob_id for (blob_id,) in _HOLD.rows(batch.reading(blobs), sorted(ids), namespace)}


def named_in(batch: Batch, namespace: str, say: pb.Say) -> set[str]:
    """The blobs of a message's images. A missing one would fail every later turn, so it is refused."""
    ids = {block.image.blob_id for block in say.message.content if block.HasField("image")} - {""}
    if ids and (missing := ids - hold(batch, namespace, ids)):
        raise _missing(min(missing))
    return ids


def tie(batch: Batch, task: TaskRow, blob_ids: Iterable[str]) -> None:
    for blob_id in blob_ids:
        batch.write(_UNTIE, (task.key, blob_id))
        batch.write(_TIE, (task.key, blob_id))


def size_of(db: Connection, namespace: str, blob_id: str) -> int:
    row = _SIZE.first(db, namespace, blob_id)
    if row is None:
        raise _missing(blob_id)
    return int(row[0])


def spans(request: pb.GetBlobRequest, size: int) -> Iterator[tuple[int, int]]:
    """The range, cut where chunks meet. An empty range is one empty span."""
    start = min(request.offset, size)
    end = min(start + request.length, size) if request.HasField("length") else size
    while (boundary := start - start % _CHUNK_BYTES + _CHUNK_BYTES) < end:
        yield start, boundary
        start = boundary
    yield start, end


def read_span(db: Connection, namespace: str, blob_id: str, start: int, end: int) -> bytes:
    if start == end:
        return b""
    base = start - start % _CHUNK_BYTES
    # Each span is read in a transaction of its own, so the blob may have gone since the last.
    if (row := _CHUNK.first(db, namespace, blob_id, base)) is None:
        raise _missing(blob_id)
    return bytes(row[0][start - base : end - base])


def used_by(db: Connection, keys: Sequence[int]) -> set[str]:
    return {blob_id for _, blob_id in USES.rows(db, keys)}


def unused(db: Connection, uploaded_by: float) -> list[tuple[str, str]]:
    """The namespace and id of some blobs that no log uses."""
    query = select(blobs.c.namespace, blobs.c.id).where(_is_unused(uploaded_by))
    return [tuple(row) for row in db.execute(query.limit(_UNUSED_AT_ONCE))]


def drop_unused(batch: Batch, namespace: str, ids: Sequence[str], uploaded_by: float) -> None:
    batch.flush()
    db = batch.db
    named = select(blobs.c.id).where(blobs.c.namespace == namespace, blobs.c.id.in_(ids))
    # Locked first, so that the next statement sees the uses of whoever held them.
    db.execute(named.order_by(blobs.c.id).with_for_update()).all()
    if doomed := db.scalars(named.where(_is_unused(uploaded_by))).all():
        for column in (blob_chunks.c.blob_id, blobs.c.id):
            db.execute(delete(column.table).where(column.table.c.namespace == namespace, column.in_(doomed)))


def _is_unused(uploaded_by: float) -> ColumnElement[bool]:
    # Namespaces may each have a blob of the same id.
    uses = [
        exists().where(
            blob_uses.c.blob_id == blobs.c.id,
            owner.c.key == blob_uses.c.task_key,
            owner.c.namespace == blobs.c.namespace,
        )
        for owner in (origins, hidden_logs)
    ]
    return (blobs.c.created_at <= uploaded_by) & ~or_(*uses)


def _missing(blob_id: str) -> BlobNotFound:
    return BlobNotFound(f"There is no blob {blob_id!r}; upload it with PutBlob")
