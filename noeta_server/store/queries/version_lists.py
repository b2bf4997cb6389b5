"""Listing each agent's versions, with their live runners and their open tasks."""

from collections import defaultdict

from sqlalchemy import Connection, func, select

from noeta_client import v1 as pb
from noeta_client.contract.limits import DEFAULT_PAGE, ITEM_BYTES
from noeta_server.store.db.tables import tasks, versions
from noeta_server.store.db.visibility import VISIBLE
from noeta_server.store.queries.matching import page_start
from noeta_server.store.tasks.placement.eligibility import Fleet

# A team that names each build soon has hundreds of versions that nothing uses.
_NEWEST_ALWAYS_LISTED = 5
_OPEN = pb.TASK_STATUS_READY, pb.TASK_STATUS_RUNNING, pb.TASK_STATUS_WAITING


def list_versions(
    db: Connection, namespace: str, request: pb.ListVersionsRequest, fleet: Fleet
) -> pb.ListVersionsResponse:
    listed = [
        info
        for of_agent in _by_agent(db, namespace, fleet)
        for age, info in zip(range(len(of_agent), 0, -1), of_agent, strict=True)
        if request.all or info.runner_ids or info.open_tasks or age <= _NEWEST_ALWAYS_LISTED
    ]
    start = page_start(request.page_token) if request.page_token else 0
    response, room = pb.ListVersionsResponse(), ITEM_BYTES
    for info in listed[start : start + (request.page_size or DEFAULT_PAGE)]:
        room -= info.ByteSize()
        if room < 0 and response.versions:
            break
        response.versions.append(info)
    if (end := start + len(response.versions)) < len(listed):
        response.next_page_token = str(end)
    return response


def _by_agent(db: Connection, namespace: str, fleet: Fleet) -> list[list[pb.VersionInfo]]:
    found: dict[str, dict[str, pb.VersionInfo]] = defaultdict(dict)

    def entry(agent: str, version: str) -> pb.VersionInfo:
        return found[agent].setdefault(version, pb.VersionInfo(agent=agent, version=version))

    for row in db.execute(select(versions).where(versions.c.namespace == namespace)):
        info = entry(row.agent, row.name)
        info.registered_at, info.pinned, info.position = row.registered_at, row.pinned, row.position
    for host in sorted(fleet.live, key=lambda host: host.runner):
        for agent, version in host.versions.items():
            entry(agent, version).runner_ids.append(host.runner[0])
    counts = (
        select(tasks.c.agent, tasks.c.agent_version, func.count(), func.count(tasks.c.block_cause))
        .where(tasks.c.namespace == namespace, tasks.c.status.in_(_OPEN), VISIBLE)
        .group_by(tasks.c.agent, tasks.c.agent_version)
    )
    for agent, version, open_tasks, blocked_tasks in db.execute(counts):
        info = entry(agent, version or "")
        info.open_tasks, info.blocked_tasks = open_tasks, blocked_tasks
    return [
        sorted(found[agent].values(), key=lambda info: (info.position, info.version))
        for agent in sorted(found)
    ]
