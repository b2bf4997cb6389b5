"""AdminService: what operators call."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial

from noeta_client import v1 as pb
from noeta_client.contract.limits import MOST_COUNT
from noeta_client.contract.names import check_name
from noeta_client.errors import InvalidRequest
from noeta_server.rpc.services import transfers
from noeta_server.rpc.services.token_service import TokenMethods
from noeta_server.rpc.services.webhook_service import WebhookMethods
from noeta_server.rpc.validation.filters import check_bulk
from noeta_server.store import Caller


class AdminService(TokenMethods, WebhookMethods):
    async def ListRunners(self, request: pb.ListRunnersRequest, caller: Caller) -> pb.ListRunnersResponse:
        return await self._store.list_runners(caller)

    def Verify(self, request: pb.VerifyRequest, caller: Caller) -> AsyncIterator[pb.VerifyResponse]:
        check_name(request.task_id, "task_id")
        if request.resume_after > MOST_COUNT:
            raise InvalidRequest("resume_after must be that of an earlier response")
        return self._store.verify(caller, request)

    async def DeleteTree(self, request: pb.DeleteTreeRequest, caller: Caller) -> pb.DeleteTreeResponse:
        check_name(request.task_id, "task_id", required=True)
        return pb.DeleteTreeResponse(tasks=await self._store.delete_tree(caller, request.task_id))

    async def DeleteTasks(self, request: pb.DeleteTasksRequest, caller: Caller) -> pb.DeleteTasksResponse:
        check_bulk(request)
        return pb.DeleteTasksResponse(result=await self._store.delete_tasks(caller, request))

    async def Backup(self, request: pb.BackupRequest, caller: Caller) -> AsyncIterator[pb.BackupResponse]:
        async with aclosing(transfers.download(self._store.backup)) as chunks:
            async for chunk in chunks:
                yield pb.BackupResponse(chunk=chunk)

    async def Export(self, request: pb.ExportRequest, caller: Caller) -> AsyncIterator[pb.ExportResponse]:
        for task_id in request.task_ids:
            check_name(task_id, "task_ids", required=True)
        write = partial(self._store.export, caller, request.task_ids)
        async with aclosing(transfers.download(write)) as chunks:
            async for chunk in chunks:
                yield pb.ExportResponse(chunk=chunk)

    async def Import(self, requests: AsyncIterator[pb.ImportRequest], caller: Caller) -> pb.ImportResponse:
        return await transfers.upload(self._store, caller, requests)
