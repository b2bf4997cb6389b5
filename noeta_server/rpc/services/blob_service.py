"""BlobService: content too large for an event."""

from collections.abc import AsyncIterator

from noeta_client import v1 as pb
from noeta_client.contract.names import check_name
from noeta_server.rpc.streaming import chunks
from noeta_server.store import Caller, Store


class BlobService:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def PutBlob(self, requests: AsyncIterator[pb.PutBlobRequest], caller: Caller) -> pb.PutBlobResponse:
        first, data = await chunks.gather(requests, "blob")
        check_name(first.task_id, "task_id")
        return await self._store.put_blob(caller, data, first.task_id)

    def GetBlob(self, request: pb.GetBlobRequest, caller: Caller) -> AsyncIterator[pb.GetBlobResponse]:
        check_name(request.blob_id, "blob_id", required=True)
        return self._store.get_blob(caller, request)
