"""ScheduleService: tasks that start by the clock."""

from noeta_client import v1 as pb
from noeta_client.contract.names import check_name
from noeta_client.errors import InvalidRequest, TooLarge
from noeta_server.rpc.validation.fields import check_page, check_size
from noeta_server.rpc.validation.inputs import prepare_create
from noeta_server.store import Caller, Store

# A schedule's name is part of the dedupe key of each task that it starts, and a key has at most 256 bytes.
_NAME_BYTES = 200


class ScheduleService:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def PutSchedule(self, request: pb.PutScheduleRequest, caller: Caller) -> pb.PutScheduleResponse:
        _prepare(request)
        return pb.PutScheduleResponse(schedule=await self._store.put_schedule(caller, request))

    async def ListSchedules(
        self, request: pb.ListSchedulesRequest, caller: Caller
    ) -> pb.ListSchedulesResponse:
        check_page(request)
        return await self._store.list_schedules(caller, request)

    async def PauseSchedule(
        self, request: pb.PauseScheduleRequest, caller: Caller
    ) -> pb.PauseScheduleResponse:
        check_name(request.name, "name", required=True)
        return pb.PauseScheduleResponse(schedule=await self._store.pause_schedule(caller, request.name, True))

    async def ResumeSchedule(
        self, request: pb.ResumeScheduleRequest, caller: Caller
    ) -> pb.ResumeScheduleResponse:
        check_name(request.name, "name", required=True)
        schedule = await self._store.pause_schedule(caller, request.name, False)
        return pb.ResumeScheduleResponse(schedule=schedule)

    async def DeleteSchedule(
        self, request: pb.DeleteScheduleRequest, caller: Caller
    ) -> pb.DeleteScheduleResponse:
        check_name(request.name, "name", required=True)
        return pb.DeleteScheduleResponse(existed=await self._store.delete_schedule(caller, request.name))


def _prepare(request: pb.PutScheduleRequest) -> None:
    if len(request.name.encode()) > _NAME_BYTES:
        raise TooLarge(f"name is longer than {_NAME_BYTES} bytes")
    check_name(request.name, "name", required=True)
    check_name(request.cron, "cron", required=True)
    check_name(request.time_zone, "time_zone")
    check_size(request, "The schedule")
    if request.config.HasField("one_shot") and not request.config.one_shot:
        raise InvalidRequest("config.one_shot cannot be false: a schedule's tasks end with their answer")
    # A task that Create would refuse is refused now. When the schedule fires, nobody would see the error.
    task = pb.CreateRequest(
        agent=request.agent,
        text=request.text,
        config=request.config,
        queue=request.queue,
        labels=request.labels,
        priority=request.priority,
    )
    prepare_create(task)
    if request.HasField("config"):
        request.config.CopyFrom(task.config)
