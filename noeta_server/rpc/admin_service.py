"""AdminService: what operators call."""

from noeta_client import v1 as pb
from noeta_server.store import Caller, Store


class AdminService:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def ListRunners(self, request: pb.ListRunnersRequest, caller: Caller) -> pb.ListRunnersResponse:
        return await self._store.list_runners(caller, request)
