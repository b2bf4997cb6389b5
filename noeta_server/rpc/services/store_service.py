"""StoreService: what clients call."""

from collections.abc import AsyncIterator
from functools import partial

from noeta_client import v1 as pb
from noeta_client.contract.labels import check_label_key
from noeta_client.contract.limits import LARGEST_PAGE, MIB
from noeta_client.contract.names import check_name
from noeta_client.errors import InvalidRequest, TooLarge
from noeta_server import packed
from noeta_server.rpc.services import forks
from noeta_server.rpc.streaming.batches import check_batch, merged
from noeta_server.rpc.streaming.cursor import Following
from noeta_server.rpc.streaming.one_turn import watch_turn
from noeta_server.rpc.validation.fields import check_count, check_page
from noeta_server.rpc.validation.filters import check_bulk, check_filter, check_turn_filter
from noeta_server.rpc.validation.inputs import (
    check_follow,
    check_key,
    check_retry,
    check_set_budget,
    prepare_create,
    prepare_post,
    prepare_resolve,
)
from noeta_server.store import Caller, Follower, Store
from noeta_server.transport.trace_context import callers_traceparent

# Events reads larger pages than Watch does, because watches are many and may stall for a long time.
_READ_BYTES = 2 * MIB
# The reason of a bulk cancel is written once for each task.
_BULK_REASON_CHARS = 1000


class StoreService:
    def __init__(self, store: Store, following: Following) -> None:
        self._store = store
        self._following = following

    def Create(self, request: pb.CreateRequest, caller: Caller) -> AsyncIterator[pb.CreateResponse]:
        write = partial(self._create, request, caller, callers_traceparent())
        return self._following.stream(pb.CreateResponse, request, caller, write)

    def CreateBatch(
        self, request: pb.CreateBatchRequest, caller: Caller
    ) -> AsyncIterator[pb.CreateBatchResponse]:
        check_batch(request)
        return merged([self.Create(create, caller) for create in request.creates])

    async def Fork(self, request: pb.ForkRequest, caller: Caller) -> pb.ForkResponse:
        check_name(request.task_id, "task_id", required=True)
        check_count(request.through, "through")
        first = await self._store.read_page(caller, request.task_id, through=1)
        create = forks.as_create(request, first.page.events[0].event.task_created, first.task.agent)
        return pb.ForkResponse(accepted=await self._create(create, caller, callers_traceparent()))

    async def _create(
        self, request: pb.CreateRequest, caller: Caller, traceparent: str, follower: Follower | None = None
    ) -> pb.Accepted:
        for image in prepare_create(request):
            await self._store.put_blob(caller, image)
        return await self._store.create(caller, request, follower, traceparent)

    def Post(self, request: pb.PostRequest, caller: Caller) -> AsyncIterator[pb.PostResponse]:
        async def write(follower: Follower | None) -> pb.Accepted:
            for image in prepare_post(request):
                await self._store.put_blob(caller, image)
            return await self._store.post(caller, request, follower)

        return self._following.stream(pb.PostResponse, request, caller, write)

    async def Retry(self, request: pb.RetryRequest, caller: Caller) -> pb.RetryResponse:
        check_retry(request)
        return pb.RetryResponse(accepted=await self._store.retry(caller, request))

    async def Resolve(self, request: pb.ResolveRequest, caller: Caller) -> pb.ResolveResponse:
        prepare_resolve(request)
        return pb.ResolveResponse(accepted=await self._store.resolve(caller, request))

    def Watch(self, request: pb.WatchRequest, caller: Caller) -> AsyncIterator[pb.WatchResponse]:
        _check_position(request)
        check_follow(request)
        if request.message_id:
            check_name(request.message_id, "message_id")
            return watch_turn(self._store, self._following, request, caller)
        return self._following.stream(pb.WatchResponse, request, caller)

    async def Events(self, request: pb.EventsRequest, caller: Caller) -> AsyncIterator[pb.EventsResponse]:
        _check_position(request)
        check_name(request.fork_id, "fork_id")
        after, through = request.after_seq, request.through_seq if request.HasField("through_seq") else None
        while True:
            read = await self._store.read_page(
                caller, request.task_id, after, through, request.fork_id, _READ_BYTES
            )
            if read.page.events:
                yield packed.EventsResponse(page=read.encoded())
            # The first read fixes the end, so that a log that keeps growing cannot keep the stream open.
            through = read.task.last_seq if through is None else min(through, read.task.last_seq)
            after += len(read.page.events)
            if after >= through:
                return

    async def GetTask(self, request: pb.GetTaskRequest, caller: Caller) -> pb.GetTaskResponse:
        check_name(request.task_id, "task_id", required=not request.dedupe_key)
        check_name(request.dedupe_key, "dedupe_key")
        if request.task_id and request.dedupe_key:
            raise InvalidRequest("Give task_id or dedupe_key, not both")
        return await self._store.get_task(caller, request)

    async def ListTasks(self, request: pb.ListTasksRequest, caller: Caller) -> pb.ListTasksResponse:
        for field in ("parent_id", "root_id"):
            check_name(getattr(request, field), field)
        check_filter(request)
        check_page(request)
        return await self._store.list_tasks(caller, request)

    async def SumUsage(self, request: pb.SumUsageRequest, caller: Caller) -> pb.SumUsageResponse:
        check_filter(request.filter)
        check_name(request.page_token, "page_token")
        if request.by:
            check_label_key(request.by)
        return await self._store.sum_usage(caller, request)

    async def CancelTasks(self, request: pb.CancelTasksRequest, caller: Caller) -> pb.CancelTasksResponse:
        check_bulk(request)
        if len(request.reason) > _BULK_REASON_CHARS:
            raise TooLarge(f"reason is longer than {_BULK_REASON_CHARS:,} characters")
        return pb.CancelTasksResponse(result=await self._store.cancel_tasks(caller, request))

    async def RetryTasks(self, request: pb.RetryTasksRequest, caller: Caller) -> pb.RetryTasksResponse:
        check_bulk(request)
        check_key(request.dedupe_key)
        return pb.RetryTasksResponse(result=await self._store.retry_tasks(caller, request))

    async def ListTurns(self, request: pb.ListTurnsRequest, caller: Caller) -> pb.ListTurnsResponse:
        check_turn_filter(request)
        check_page(request)
        return await self._store.list_turns(caller, request)

    async def ListPending(self, request: pb.ListPendingRequest, caller: Caller) -> pb.ListPendingResponse:
        check_name(request.task_id, "task_id")
        check_page(request)
        return await self._store.list_pending(caller, request)

    async def SetBudget(self, request: pb.SetBudgetRequest, caller: Caller) -> pb.SetBudgetResponse:
        check_set_budget(request)
        return await self._store.set_budget(caller, request)

    async def Explain(self, request: pb.ExplainRequest, caller: Caller) -> pb.ExplainResponse:
        check_name(request.task_id, "task_id", required=True)
        return await self._store.explain(caller, request)

    async def GetTimeline(self, request: pb.GetTimelineRequest, caller: Caller) -> pb.GetTimelineResponse:
        check_name(request.task_id, "task_id", required=True)
        if request.spans > LARGEST_PAGE:
            raise InvalidRequest(f"spans may be at most {LARGEST_PAGE:,}")
        return await self._store.get_timeline(caller, request)

    async def GetUsage(self, request: pb.GetUsageRequest, caller: Caller) -> pb.GetUsageResponse:
        check_name(request.task_id, "task_id", required=True)
        return await self._store.get_usage(caller, request)

    async def ListAgents(self, request: pb.ListAgentsRequest, caller: Caller) -> pb.ListAgentsResponse:
        return await self._store.list_agents(caller)

    async def ListVersions(self, request: pb.ListVersionsRequest, caller: Caller) -> pb.ListVersionsResponse:
        check_page(request)
        return await self._store.list_versions(caller, request)


def _check_position(request: pb.EventsRequest | pb.WatchRequest) -> None:
    check_name(request.task_id, "task_id", required=True)
    check_count(request.after_seq, "after_seq")
