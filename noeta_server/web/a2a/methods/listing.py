"""Listing an agent's tasks, most recently changed first."""

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import validate_page_size

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES
from noeta_server.web.a2a.methods.ids import AGENT_LABEL, CONTEXT_LABEL
from noeta_server.web.a2a.methods.status import STATES
from noeta_server.web.a2a.methods.tasks import as_task, standing
from noeta_server.web.calls import Call


async def list_tasks(call: Call, agent: str, params: a2a.ListTasksRequest) -> a2a.ListTasksResponse:
    size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    if params.status not in a2a.TaskState.values():
        raise InvalidParamsError(f"The status {params.status} is not a task's state")
    response = a2a.ListTasksResponse(page_size=size)
    statuses = [status for status, state in STATES.items() if state == params.status]
    if params.status and not statuses:
        return response
    request = pb.ListTurnsRequest(
        labels={AGENT_LABEL: agent},
        statuses=statuses,
        page_size=size,
        page_token=params.page_token,
        count=True,
    )
    if params.context_id:
        request.labels[CONTEXT_LABEL] = params.context_id
    if params.HasField("status_timestamp_after"):
        request.since = params.status_timestamp_after.ToNanoseconds() / 10**9
    page: pb.ListTurnsResponse = await call.ask(request)
    response.total_size, response.next_page_token = page.total, page.next_page_token
    room = ITEM_BYTES
    for turn in page.turns:
        task = await _listed(call, turn, params)
        room -= task.ByteSize()
        if room < 0 and response.tasks:
            # The page ends early, and only the store can make the token for that place.
            request.page_size, request.count = len(response.tasks), False
            response.next_page_token = (await call.ask(request)).next_page_token
            break
        response.tasks.append(task)
    return response


async def _listed(call: Call, turn: pb.Turn, params: a2a.ListTasksRequest) -> a2a.Task:
    outcome = pb.Outcome(turn_status=turn.status)
    needs_words = turn.status in (pb.TURN_STATUS_ASKING, pb.TURN_STATUS_FAILED)
    if needs_words or params.include_artifacts or params.history_length:
        turn, outcome = await standing(call, turn)
    return await as_task(call, turn, outcome, params.history_length, with_artifacts=params.include_artifacts)
