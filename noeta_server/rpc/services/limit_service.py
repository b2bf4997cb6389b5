"""LimitService: caps on models and agents that hold across runners."""

from noeta_client import v1 as pb
from noeta_client.contract.labels import check_label_key
from noeta_client.contract.names import check_name
from noeta_client.errors import InvalidRequest
from noeta_server.store import Caller, Store

_MOST_TPM = 10**12


class LimitService:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def SetLimit(self, request: pb.SetLimitRequest, caller: Caller) -> pb.SetLimitResponse:
        _check_subject(request)
        if request.agent and (request.HasField("tpm") or request.HasField("rpm")):
            raise InvalidRequest("tpm and rpm are for a model; an agent's limit has only concurrency")
        if not (request.HasField("tpm") or request.HasField("rpm") or request.HasField("concurrency")):
            raise InvalidRequest("Give at least one of tpm, rpm and concurrency")
        if request.tpm > _MOST_TPM:
            raise InvalidRequest(f"tpm must be at most {_MOST_TPM:,}")
        return pb.SetLimitResponse(limit=await self._store.set_limit(caller, request))

    async def ListLimits(self, request: pb.ListLimitsRequest, caller: Caller) -> pb.ListLimitsResponse:
        return await self._store.list_limits(caller)

    async def DeleteLimit(self, request: pb.DeleteLimitRequest, caller: Caller) -> pb.DeleteLimitResponse:
        _check_subject(request)
        return pb.DeleteLimitResponse(existed=await self._store.delete_limit(caller, request))


def _check_subject(request: pb.SetLimitRequest | pb.DeleteLimitRequest) -> None:
    if bool(request.model) == bool(request.agent):
        raise InvalidRequest("A limit is on either a model or an agent; give exactly one of them")
    check_name(request.model, "model")
    check_name(request.agent, "agent")
    if request.per:
        check_label_key(request.per)
