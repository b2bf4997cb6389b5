"""AdminService: what operators call."""

from collections.abc import AsyncIterator

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_server.rpc.fields import check_name
from noeta_server.rpc.token_service import TokenMethods
from noeta_server.store import Caller


class AdminService(TokenMethods):
    async def ListRunners(self, request: pb.ListRunnersRequest, caller: Caller) -> pb.ListRunnersResponse:
        return await self._store.list_runners(caller, request)

    def Verify(self, request: pb.VerifyRequest, caller: Caller) -> AsyncIterator[pb.VerifyResponse]:
        check_name(request.task_id, "task_id")
        if request.resume_after >= 2**63:
            raise InvalidRequest("resume_after must be that of an earlier response")
        return self._store.verify(caller, request)
