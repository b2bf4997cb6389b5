"""Saving and fetching snapshots, so that a pickup costs as much as the live context and not the whole log."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.limits import BLOB_BYTES
from noeta_client.contract.sizes import chunks
from noeta_client.errors import ClaimLost, NoetaError
from noeta_server import kernel
from noeta_server.kernel.task import snapshot
from noeta_server.kernel.task.state import TaskState
from noeta_server.runner.link import Link
from noeta_server.runner.program import Program

_log = logging.getLogger(__name__)
# A shorter log folds about as quickly as a snapshot is fetched.
MIN_EVENTS = 100
# Read now: after an upgrade in place, the files are no longer the code that is running.
_KERNEL = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(kernel.__file__).parent.rglob("*.py")))
)


@cache
def _version(fold_version: str) -> str:
    digest = _KERNEL.copy()
    digest.update(fold_version.encode())
    return digest.hexdigest()[:32]


def is_due(state: TaskState, saved_seq: int) -> bool:
    unsaved = state.seq - saved_seq
    return unsaved > MIN_EVENTS and unsaved > MIN_EVENTS + state.snapshot_cost()


class Snapshots:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.uploads: set[asyncio.Task[None]] = set()

    async def fetch(self, task_id: str, program: Program[Any]) -> TaskState | None:
        request = pb.GetSnapshotRequest(task_id=task_id, version=_version(program.fold_version))
        data = await self._link.download(self._link.claims.GetSnapshot, request)
        return snapshot.load(data, program.state_type) if data else None

    def save(
        self, lease: pb.Lease, state: TaskState, program: Program[Any], overtaken: Callable[[], None]
    ) -> None:
        """`state` must hold only committed events. A new claim may overtake the upload."""
        data = snapshot.dump(state)
        if data is not None and len(data) <= BLOB_BYTES:
            first = pb.PutSnapshotRequest(lease=lease, version=_version(program.fold_version), seq=state.seq)
            upload = asyncio.create_task(self._upload(first, data, overtaken))
            self.uploads.add(upload)
            upload.add_done_callback(self.uploads.discard)

    async def _upload(self, first: pb.PutSnapshotRequest, data: bytes, overtaken: Callable[[], None]) -> None:
        link = self._link

        def requests() -> Iterator[pb.PutSnapshotRequest]:
            yield first
            yield from (pb.PutSnapshotRequest(chunk=chunk) for chunk in chunks(data))

        try:
            await link.resend(
                lambda: link.claims.PutSnapshot(requests(), metadata=link.target.metadata), patience_s=5
            )
        except ClaimLost:
            overtaken()
        except NoetaError as error:
            _log.info("the snapshot of task %s was not saved: %s", first.lease.task_id, error)
