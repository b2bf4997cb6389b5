"""Operations on all the tasks that pass a filter. Each counts them first, and then acts a page at a time."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, Unpack

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.errors import InvalidRequest
from noeta_client.operations.filters import Filter, filter_fields
from noeta_client.operations.requests import random_key
from noeta_client.transport.session import Session, Steps

# It is told how many tasks would be touched, and returns whether to go on.
Confirm = Callable[[int], bool]


def cancel_many(
    session: Session,
    *,
    reason: str = "",
    force: bool = False,
    dry_run: bool = False,
    confirm: Confirm | None = None,
    **where: Unpack[Filter],
) -> Steps[pb.BulkResult]:
    """Cancel each live root task that passes the filter, with its descendants."""
    request = from_builtins(
        {"filter": _fields(where), "reason": reason, "force": force}, pb.CancelTasksRequest
    )
    return _in_pages(session, session.store.CancelTasks, request, dry_run, confirm)


def retry_many(
    session: Session, *, dry_run: bool = False, confirm: Confirm | None = None, **where: Unpack[Filter]
) -> Steps[pb.BulkResult]:
    """Retry each root task that passes the filter, and that has failed or whose last turn has."""
    request = from_builtins({"filter": _fields(where), "dedupe_key": random_key()}, pb.RetryTasksRequest)
    return _in_pages(session, session.store.RetryTasks, request, dry_run, confirm)


def delete_many(
    session: Session, *, dry_run: bool = False, confirm: Confirm | None = None, **where: Unpack[Filter]
) -> Steps[pb.BulkResult]:
    """Delete each ended root task that passes the filter, with its descendants."""
    request = from_builtins({"filter": _fields(where)}, pb.DeleteTasksRequest)
    return _in_pages(session, session.admin.DeleteTasks, request, dry_run, confirm)


def _fields(where: Filter) -> dict[str, Any]:
    fields = filter_fields(where)
    for name in ("agent", "text", "version", "id_prefix"):
        # This is usually a variable that was never set, and ignoring it would choose more tasks.
        if fields.get(name) == "":
            raise InvalidRequest(f"{name} is empty; give it a value or leave it out")
    return fields


def _in_pages(
    session: Session, method: Any, request: Any, dry_run: bool, confirm: Confirm | None
) -> Steps[pb.BulkResult]:
    if iscoroutinefunction(confirm):
        raise InvalidRequest("confirm must be a plain function, not an async one")
    request.dry_run = True
    counted: pb.BulkResult = (yield from session.call(method, lambda: request)).result
    total = pb.BulkResult(matched=counted.matched)
    if dry_run or not counted.matched or (confirm and not confirm(counted.matched)):
        return total
    request.dry_run, request.page_token = False, counted.next_page_token
    while request.page_token:
        page: pb.BulkResult = (yield from session.call(method, lambda: request)).result
        total.done += page.done
        total.skipped.extend(page.skipped)
        request.page_token = page.next_page_token
    return total
