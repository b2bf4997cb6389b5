"""Receiving blobs and snapshots, which travel in chunks."""

import asyncio
from collections.abc import AsyncIterator
from typing import TypeVar

from noeta_client import v1 as pb
from noeta_client.contract.limits import BLOB_BYTES, MIB
from noeta_client.errors import InvalidRequest, TooLarge

_Upload = TypeVar("_Upload", pb.PutBlobRequest, pb.PutSnapshotRequest)


async def gather(requests: AsyncIterator[_Upload], what: str) -> tuple[_Upload, bytes]:
    """Read an upload to its end, and return its first message and all of its bytes."""
    first = await anext(requests, None)
    if first is None:
        raise InvalidRequest(f"The {what} upload had no messages; send at least one")
    chunks = [first.chunk]
    size = len(chunks[0])
    while size <= BLOB_BYTES:
        request = await anext(requests, None)
        if request is None:
            # Copying many megabytes would hold up the event loop, and `join` lets go of the GIL.
            return first, await asyncio.to_thread(b"".join, chunks) if size > MIB else b"".join(chunks)
        if chunk := request.chunk:
            chunks.append(chunk)
            size += len(chunk)
    raise TooLarge(f"The {what} is past the limit of {BLOB_BYTES // MIB} MiB")
