"""Saving and fetching snapshots, so that a pickup costs as much as the live context and not the whole log."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from noeta_client import v1 as pb
from noeta_client.errors import NoetaError
from noeta_client.limits import BLOB_BYTES
from noeta_server import kernel
from noeta_server.kernel import snapshot
from noeta_server.kernel.reducers import Folding
from noeta_server.kernel.state import TaskState
from noeta_server.runner.link import Link, chunks

# A shorter log folds about as quickly as a snapshot is fetched.
MIN_EVENTS = 100
# A snapshot costs as much as its conversation, so this many events for each message pay for it.
_EVENTS_PER_MESSAGE = 3
# Read now: after an upgrade in place, the files are no longer the code that is running.
_KERNEL = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(kernel.__file__).parent.glob("*.py")))
)


@cache
def _version(folding: Folding) -> str:
    digest = _KERNEL.copy()
    digest.update(repr([(each.name, each.folds, each.version) for each in folding.reducers]).encode())
    return digest.hexdigest()[:32]


def is_due(state: TaskState, saved_seq: int) -> bool:
    return state.seq - saved_seq > MIN_EVENTS + _EVENTS_PER_MESSAGE * len(state.history.conversation.messages)


class Snapshots:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.uploads: set[asyncio.Task[None]] = set()

    async def fetch(self, task_id: str, folding: Folding) -> TaskState | None:
        request = pb.GetSnapshotRequest(task_id=task_id, version=_version(folding))
        data = await self._link.download(self._link.claims.GetSnapshot, request)
        return snapshot.load(data) if data else None

    def save(self, lease: pb.Lease, state: TaskState, folding: Folding) -> None:
        """`state` must hold only committed events. The upload does not hold up the task."""
        data = snapshot.dump(state)
        if data is not None and len(data) <= BLOB_BYTES:
            first = pb.PutSnapshotRequest(lease=lease, version=_version(folding), seq=state.seq)
            upload = asyncio.create_task(self._upload(first, data))
            self.uploads.add(upload)
            upload.add_done_callback(self.uploads.discard)

    async def _upload(self, first: pb.PutSnapshotRequest, data: bytes) -> None:
        link = self._link

        def requests() -> Iterator[pb.PutSnapshotRequest]:
            yield first
            yield from (pb.PutSnapshotRequest(chunk=chunk) for chunk in chunks(data))

        with contextlib.suppress(NoetaError):
            await link.resend(
                lambda: link.claims.PutSnapshot(requests(), metadata=link.target.metadata), patience_s=5
            )
