"""Receiving blobs and snapshots, which travel in chunks."""

from collections.abc import AsyncIterator
from typing import TypeVar

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest, TooLarge
from noeta_client.limits import BLOB_BYTES, MIB

_Upload = TypeVar("_Upload", pb.PutBlobRequest, pb.PutSnapshotRequest)


async def gather(requests: AsyncIterator[_Upload], what: str) -> tuple[_Upload, bytes]:
    """An upload's first message, and all of its bytes."""
    first = await anext(requests, None)
    if first is None:
        raise InvalidRequest(f"The {what} upload had no messages; send at least one")
    data = bytearray(first.chunk)
    while len(data) <= BLOB_BYTES:
        request = await anext(requests, None)
        if request is None:
            return first, bytes(data)
        data += request.chunk
    raise TooLarge(f"The {what} is past the limit of {BLOB_BYTES // MIB} MiB")
