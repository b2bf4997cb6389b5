"""Describing and listing tasks, requests, agents and runners."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, func, select, union_all

from noeta_client import v1 as pb
from noeta_client.contract.limits import DEFAULT_PAGE, ITEM_BYTES
from noeta_client.contract.reasons import failure_reason
from noeta_client.errors import InvalidRequest
from noeta_server.store.db.statements import unindexed
from noeta_server.store.db.tables import agents, requests, runners, tasks
from noeta_server.store.db.visibility import VISIBLE
from noeta_server.store.tasks import blocks, pending
from noeta_server.store.tasks.records import successors
from noeta_server.store.txn.rows import TaskRow, read_task

_MOST_RUNNERS = 1000
_KEY_DIGITS = 18


def get_task(db: Connection, namespace: str, request: pb.GetTaskRequest) -> pb.GetTaskResponse:
    task = (successors.read_newest if request.newest else read_task)(db, namespace, request.task_id)
    later = successors.next_id(db, namespace, task.id, task)
    return pb.GetTaskResponse(task=_summary(task, later))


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
    )


def list_tasks(db: Connection, namespace: str, request: pb.ListTasksRequest) -> pb.ListTasksResponse:
    count, room = request.page_size or DEFAULT_PAGE, ITEM_BYTES
    newest = select(tasks.c.key).where(*_filters(request)).order_by(tasks.c.key.desc()).limit(count + 1)
    keys = union_all(
        *(select(newest.where(*each).subquery()) for each in _ranges(namespace, request))
    ).subquery()
    chosen = select(keys.c.key).order_by(keys.c.key.desc()).limit(count + 1)
    response = pb.ListTasksResponse()
    page = select(tasks, successors.NEXT_ID).where(tasks.c.key.in_(chosen)).order_by(tasks.c.key.desc())
    for row in db.execute(page).all():
        if len(response.tasks) == count or room < 0:
            response.next_page_token = str(row.key)
            break
        response.tasks.append(_summary(TaskRow(*row[:-1]), row[-1]))
        room -= response.tasks[-1].ByteSize()
    return response


def _ranges(namespace: str, request: pb.ListTasksRequest) -> list[list[ColumnElement[bool]]]:
    """Yield conditions that each select one range of an index in key order, so that a page costs the same in
    a store of any size.
    """
    statuses = set(request.statuses) or set(pb.TaskStatus.values()[1:])
    here = tasks.c.namespace == namespace
    # `unindexed` keeps the planner from choosing the broad indexes that start with these columns.
    within = [unindexed(tasks.c.namespace) == namespace, (tasks.c.status + 0).in_(statuses)]
    if request.root_id:
        is_the_root = (tasks.c.id == request.root_id) & tasks.c.root_id.is_(None)
        return [[*within, tasks.c.root_id == request.root_id], [*within, is_the_root]]
    if request.parent_id or request.id_prefix:
        return [within]
    if request.unknown_outcomes or request.blocked:
        return [[here, within[1]]]
    return [[here, tasks.c.status == status] for status in sorted(statuses)]


def _filters(request: pb.ListTasksRequest) -> Iterator[ColumnElement[bool]]:
    yield VISIBLE
    if request.agent:
        yield tasks.c.agent == request.agent
    if request.parent_id:
        yield tasks.c.parent_id == request.parent_id
    if request.unknown_outcomes:
        yield tasks.c.unknown_outcomes.is_not(None)
    if request.blocked:
        yield blocks.IS_BLOCKED
    if request.newest_only:
        yield successors.NEXT_ID.is_(None)
    if request.roots_only:
        yield tasks.c.parent_id.is_(None)
    if prefix := request.id_prefix:
        # A prefix is tested as a range, so that the index on ids can be used.
        yield tasks.c.id.between(prefix, prefix + chr(0x10FFFF))
        yield func.substr(tasks.c.id, 1, len(prefix)) == prefix
    if request.page_token:
        yield tasks.c.key <= page_start(request.page_token)


def page_start(token: str) -> int:
    if not token.isdecimal() or len(token) > _KEY_DIGITS:
        raise InvalidRequest("page_token must be the next_page_token of an earlier response")
    return int(token)


def list_pending(db: Connection, namespace: str, request: pb.ListPendingRequest) -> pb.ListPendingResponse:
    task = successors.read_newest(db, namespace, request.task_id) if request.task_id else None
    query = pending.open_in(namespace, task, own_only=request.own_only)
    if request.page_token:
        query = query.where(requests.c.key >= page_start(request.page_token))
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
