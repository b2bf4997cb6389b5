"""Backups, exports and imports. Each passes through a private file, so no transaction waits on a peer."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from noeta_client import v1 as pb
from noeta_client.contract.limits import CHUNK_BYTES
from noeta_client.contract.names import check_name
from noeta_client.errors import InvalidRequest
from noeta_server.rpc.validation.archive_lines import read_lines
from noeta_server.store import Caller, Store

_T = TypeVar("_T")


async def download(write: Callable[[Path], Awaitable[None]]) -> AsyncGenerator[bytes, None]:
    """Have `write` make a temporary file, and yield its bytes."""
    with TemporaryDirectory(prefix="noeta-") as folder:
        path = Path(folder, "download")
        await _run_to_the_end(write(path))
        with path.open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                yield chunk


async def upload(
    store: Store, caller: Caller, requests: AsyncIterator[pb.ImportRequest]
) -> pb.ImportResponse:
    first = await anext(requests, None)
    if first is None:
        raise InvalidRequest("The import had no messages; send at least one")
    check_name(first.task_id, "task_id")
    with TemporaryDirectory(prefix="noeta-") as folder:
        path = Path(folder, "upload")
        with path.open("wb") as file:
            file.write(first.chunk)
            async for request in requests:
                await asyncio.to_thread(file.write, request.chunk)
        importing = store.import_lines(caller, read_lines(path), first.task_id, Path(folder))
        return await _run_to_the_end(importing)


async def _run_to_the_end(work: Awaitable[_T]) -> _T:
    """Await the work. If the call is cancelled, still wait for the work to end.

    A thread or a commit cannot be stopped, and its temporary files must not be removed while it uses them.
    """
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])
