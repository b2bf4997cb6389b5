"""Deleting, backing up, exporting and importing."""

from collections.abc import Iterator
from threading import Lock
from typing import IO, Any

import grpc

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.contract.limits import CHUNK_BYTES
from noeta_client.transport.failures import translate
from noeta_client.transport.session import READ, Cursor, Emit, Session, Steps, Stream


def delete(session: Session, task_id: str) -> Steps[int]:
    """Delete the ended tree that has this root. Returns how many tasks went: 0 if there is no such task."""
    request = from_builtins({"task_id": task_id}, pb.DeleteTreeRequest)
    return int((yield from session.call(session.admin.DeleteTree, lambda: request)).tasks)


def backup(session: Session) -> Stream[bytes]:
    """A copy of a SQLite store's database, in chunks."""
    return _download(session, session.admin.Backup, pb.BackupRequest())


def export(session: Session, *task_ids: str) -> Stream[bytes]:
    """The trees of these tasks, or with none everything, as chunks of JSON lines."""
    return _download(session, session.admin.Export, from_builtins({"task_ids": task_ids}, pb.ExportRequest))


def import_file(session: Session, file: IO[bytes], *, task_id: str | None = None) -> Steps[pb.ImportResponse]:
    """Import an export, or a bare log, from a seekable binary file. `task_id` names a bare log's task."""
    first, start = from_builtins({"task_id": task_id}, pb.ImportRequest), file.tell()
    reading = Lock()

    def chunks() -> Iterator[pb.ImportRequest]:
        yield first
        at = start
        while True:
            # gRPC may still be reading for an earlier try, on another thread.
            with reading:
                file.seek(at)
                chunk = file.read(CHUNK_BYTES)
            if not chunk:
                return
            at += len(chunk)
            yield pb.ImportRequest(chunk=chunk)

    response: pb.ImportResponse = yield from session.call(session.admin.Import, chunks)
    return response


def _download(session: Session, method: Any, request: Any) -> Stream[bytes]:
    """Stream a file.

    Only the opening is retried, because a second stream would come from another snapshot.
    """
    response = yield from Cursor(session, method, request).read()
    while response is not None:
        yield Emit(response.chunk)
        try:
            response = yield READ
        except grpc.RpcError as failure:
            raise translate(failure, session.target) from None
