"""Describing and listing tasks, requests, agents and runners."""

from sqlalchemy import Connection, func, select

from noeta_client import v1 as pb
from noeta_client.contract.keys import derive
from noeta_client.contract.limits import DEFAULT_PAGE, ITEM_BYTES
from noeta_client.contract.reasons import failure_reason
from noeta_client.errors import TaskNotFound
from noeta_server.store.db.tables import agents, requests, runners, tasks
from noeta_server.store.queries import matching
from noeta_server.store.tasks import blocks, spending
from noeta_server.store.tasks.delivery import inbox, pending
from noeta_server.store.tasks.records import successors, terms
from noeta_server.store.txn.rows import TaskRow, read_task

_MOST_RUNNERS = 1000


def get_task(db: Connection, namespace: str, request: pb.GetTaskRequest) -> pb.GetTaskResponse:
    if not request.dedupe_key:
        task = (successors.read_newest if request.newest else read_task)(db, namespace, request.task_id)
    elif found := successors.find_newest(db, namespace, derive(namespace, request.dedupe_key)):
        task = found
    else:
        raise TaskNotFound(f"There is no task with the dedupe key {request.dedupe_key!r}")
    later = successors.next_id(db, namespace, task.id, task)
    response = pb.GetTaskResponse(task=_summary(task, later))
    if request.with_unread and task.unread:
        inbox.Allowance().fill(db, task, unread := pb.Unread())
        response.task.unread_items.extend(unread.items)
    return response


def _summary(task: TaskRow, next_id: str | None) -> pb.Task:
    error = (task.error or b"").decode()
    return pb.Task(
        id=task.id,
        agent=task.agent,
        status=task.status,
        waiting_on=task.waiting_on,
        queue=task.queue,
        parent_id=task.parent_id or "",
        root_id=task.tree_id,
        created_at=task.created_at,
        updated_at=task.updated_at,
        last_seq=task.last_seq,
        unread=task.unread,
        title=(task.title or b"").decode(),
        answer=(task.answer or b"").decode(),
        error=error,
        reason=failure_reason(task.status, error),
        usage=pb.Usage.FromString(task.usage or b""),
        runner_id=task.runner_id or "",
        wake_at=task.wake_at,
        one_shot=bool(task.one_shot),
        unknown_outcomes=task.unknown_outcomes or 0,
        blocked=blocks.summary(task),
        first_id=task.first_id or "",
        continued_as=next_id or "",
        version=task.agent_version or "",
        pinned=bool(task.pinned),
        labels=terms.labels_of(task),
        priority=task.priority,
        spent_budget_id=spending.spent_budget_id(task),
    )


def list_tasks(db: Connection, namespace: str, request: pb.ListTasksRequest) -> pb.ListTasksResponse:
    count, room = request.page_size or DEFAULT_PAGE, ITEM_BYTES
    chosen = matching.newest_keys(db, namespace, request, count + 1)
    response = pb.ListTasksResponse()
    page = select(tasks, successors.NEXT_ID).where(tasks.c.key.in_(chosen)).order_by(tasks.c.key.desc())
    for row in db.execute(page).all():
        if len(response.tasks) == count or room < 0:
            response.next_page_token = str(row.key)
            break
        response.tasks.append(_summary(TaskRow(*row[:-1]), row[-1]))
        room -= response.tasks[-1].ByteSize()
    return response


def list_pending(db: Connection, namespace: str, request: pb.ListPendingRequest) -> pb.ListPendingResponse:
    task = successors.read_newest(db, namespace, request.task_id) if request.task_id else None
    query = pending.open_in(namespace, task, own_only=request.own_only)
    if request.page_token:
        query = query.where(requests.c.key >= matching.page_start(request.page_token))
    page, next_key = pending.read_page(db, query, request.page_size or DEFAULT_PAGE)
    return pb.ListPendingResponse(requests=page, next_page_token=str(next_key or ""))


def list_agents(db: Connection, namespace: str) -> pb.ListAgentsResponse:
    infos = db.scalars(select(agents.c.info).where(agents.c.namespace == namespace))
    return pb.ListAgentsResponse(agents=sorted(map(pb.AgentInfo.FromString, infos), key=lambda a: a.name))


def list_runners(db: Connection, namespace: str, alive_since: float) -> pb.ListRunnersResponse:
    claims = select(func.count()).where(tasks.c.namespace == namespace, tasks.c.runner_id == runners.c.id)
    query = (
        select(runners.c.registration, runners.c.seen_at, claims.scalar_subquery())
        .where(runners.c.namespace == namespace)
        .order_by(runners.c.seen_at.desc())
        .limit(_MOST_RUNNERS)
    )
    response, room = pb.ListRunnersResponse(), ITEM_BYTES
    for registration, seen_at, held in db.execute(query).all():
        room -= len(registration)
        if room < 0 and response.runners:
            break
        info = response.runners.add(seen_at=seen_at, alive=seen_at > alive_since, claims=held)
        info.registration.MergeFromString(registration)
    return response
