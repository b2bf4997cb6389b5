"""CheckService: what `noeta check` reads."""

from noeta_client import v1 as pb
from noeta_client.contract.limits import LARGEST_PAGE
from noeta_client.errors import InvalidRequest
from noeta_server.rpc.validation.fields import check_page
from noeta_server.store import Caller, Store


class CheckService:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def ListOpenTasks(
        self, request: pb.ListOpenTasksRequest, caller: Caller
    ) -> pb.ListOpenTasksResponse:
        check_page(request)
        return await self._store.list_open_tasks(caller, request)

    async def GetCost(self, request: pb.GetCostRequest, caller: Caller) -> pb.GetCostResponse:
        if len(request.models) > LARGEST_PAGE:
            raise InvalidRequest(f"models may have at most {LARGEST_PAGE:,} entries")
        return pb.GetCostResponse(usd=self._store.cost_of(request.models))
