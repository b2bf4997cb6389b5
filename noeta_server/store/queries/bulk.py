"""Choosing the tasks of a bulk cancel, retry or delete, and reporting what came of each."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from sqlalchemy import Connection, select

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_client.errors import NoetaError, Overloaded, Unavailable
from noeta_server.store.db.database import Database
from noeta_server.store.db.tables import TURN_FAILED, tasks
from noeta_server.store.queries import matching

_TASKS_IN_A_CALL = 100
_COUNTED_AT_ONCE = 5000
# This many of the longest ids still fit in a response.
_MOST_LISTED = 10_000
_WHY_CHARS = 1000

# Acts on the tasks with these ids. Returns the error of each that it could not act on.
Action = Callable[[Sequence[str]], Awaitable[Mapping[str, NoetaError]]]


class Request(Protocol):
    @property
    def filter(self) -> pb.TaskFilter: ...

    dry_run: bool
    list_ids: bool
    page_token: str


# For each action, the statuses of the tasks that it can act on, and what else must hold of them.
Scope = tuple[Sequence[int], Sequence[matching.Condition]]
LIVE: Scope = (pb.TASK_STATUS_READY, pb.TASK_STATUS_RUNNING, pb.TASK_STATUS_WAITING), ()
ENDED: Scope = (pb.TASK_STATUS_DONE, pb.TASK_STATUS_FAILED, pb.TASK_STATUS_CANCELLED), ()
FAILED: Scope = (
    (pb.TASK_STATUS_WAITING, pb.TASK_STATUS_FAILED),
    [(tasks.c.status + 0 == pb.TASK_STATUS_FAILED) | TURN_FAILED],
)


async def run(
    database: Database, namespace: str, request: Request, scope: Scope, act: Action
) -> pb.BulkResult:
    listing = matching.as_listing(
        request.filter, roots_only=True, newest_only=True, page_token=request.page_token
    )
    possible, also = scope
    listing.statuses[:] = [
        each for each in pb.TaskStatus.values() if each in possible and each in (listing.statuses or possible)
    ]
    if not listing.statuses:
        return pb.BulkResult()
    if request.dry_run:
        return await _count(database, namespace, listing, also, _MOST_LISTED if request.list_ids else 0)
    ids, token = await database.read(_page, namespace, listing, also)
    refused = await act(ids) if ids else {}
    result = pb.BulkResult(matched=len(ids), done=len(ids) - len(refused), next_page_token=token)
    for task_id, error in refused.items():
        if isinstance(error, Unavailable | Overloaded):
            # This will pass, so the caller must send the call again rather than skip the task.
            raise error
        result.skipped.add(task_id=task_id, why=clip(str(error), _WHY_CHARS))
    return result


async def _count(
    database: Database,
    namespace: str,
    listing: pb.ListTasksRequest,
    also: Sequence[matching.Condition],
    most_ids: int,
) -> pb.BulkResult:
    result = pb.BulkResult()
    while keys := await database.read(matching.newest_keys, namespace, listing, _COUNTED_AT_ONCE, *also):
        result.matched += len(keys)
        if listed := keys[: most_ids - len(result.ids)]:
            result.ids.extend(await database.read(_ids_of, listed))
        result.next_page_token = result.next_page_token or str(keys[0])
        listing.page_token = str(keys[-1] - 1)
    return result


def _page(
    db: Connection, namespace: str, listing: pb.ListTasksRequest, also: Sequence[matching.Condition]
) -> tuple[list[str], str]:
    keys = matching.newest_keys(db, namespace, listing, _TASKS_IN_A_CALL + 1, *also)
    token = str(keys.pop()) if len(keys) > _TASKS_IN_A_CALL else ""
    return _ids_of(db, keys), token


def _ids_of(db: Connection, keys: Sequence[int]) -> list[str]:
    return list(db.scalars(select(tasks.c.id).where(tasks.c.key.in_(keys)).order_by(tasks.c.key.desc())))


def one_by_one(act: Callable[[str], Awaitable[object]]) -> Action:
    """Make an action from a write to one task. The writes go together, so they share a few commits."""

    async def on_each(ids: Sequence[str]) -> dict[str, NoetaError]:
        refused = {}
        for task_id, result in zip(
            ids, await asyncio.gather(*map(act, ids), return_exceptions=True), strict=True
        ):
            if isinstance(result, NoetaError):
                refused[task_id] = result
            elif isinstance(result, BaseException):
                raise result
        return refused

    return on_each
