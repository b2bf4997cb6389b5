"""Blobs: content named by its hash and kept in chunks, so that reading a range costs only that range."""

from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, delete, select

from noeta_client import v1 as pb
from noeta_client.errors import BlobNotFound
from noeta_client.limits import MIB
from noeta_server.store.batch import Batch
from noeta_server.store.rows import TaskRow
from noeta_server.store.statements import Statement, arg, insert_into
from noeta_server.store.tables import blob_chunks, blob_uses, blobs

# Part of the stored format.
_CHUNK_BYTES = MIB

_INSERT, _INSERT_CHUNK, _TIE = insert_into(blobs), insert_into(blob_chunks), insert_into(blob_uses)
_UNTIE = Statement(delete(blob_uses).where(blob_uses.c.task_key == arg(0), blob_uses.c.blob_id == arg(1)))
_SIZE = Statement(select(blobs.c.size).where(blobs.c.namespace == arg(0), blobs.c.id == arg(1)))
_CHUNK = Statement(
    select(blob_chunks.c.data).where(
        blob_chunks.c.namespace == arg(0), blob_chunks.c.blob_id == arg(1), blob_chunks.c.start == arg(2)
    )
)


def put(batch: Batch, namespace: str, blob_id: str, data: bytes, task_id: str) -> None:
    if not _SIZE.rows(batch.reading(blobs), namespace, blob_id):
        batch.write(_INSERT, (namespace, blob_id, len(data), batch.now))
        view = memoryview(data)
        for start in range(0, len(data), _CHUNK_BYTES):
            batch.write(_INSERT_CHUNK, (namespace, blob_id, start, view[start : start + _CHUNK_BYTES]))
    if task_id and (task := batch.find(namespace, task_id)):
        tie(batch, task, [blob_id])


def named_in(batch: Batch, namespace: str, say: pb.Say) -> set[str]:
    """The blobs of a message's images. A missing one would fail every later turn, so it is refused."""
    ids = {block.image.blob_id for block in say.message.content if block.HasField("image")} - {""}
    for blob_id in ids:
        size_of(batch.reading(blobs), namespace, blob_id)
    return ids


def tie(batch: Batch, task: TaskRow, blob_ids: Iterable[str]) -> None:
    for blob_id in blob_ids:
        batch.write(_UNTIE, (task.key, blob_id))
        batch.write(_TIE, (task.key, blob_id))


def size_of(db: Connection, namespace: str, blob_id: str) -> int:
    row = _SIZE.first(db, namespace, blob_id)
    if row is None:
        raise BlobNotFound(f"There is no blob {blob_id!r}; upload it with PutBlob")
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
    return bytes(_CHUNK.first(db, namespace, blob_id, base)[0][start - base : end - base])
