"""Finding the tasks that pass a filter, newest first.

Every index that is used here is in key order, so a search stops as soon as it has enough. It walks the
index in which the wanted entries are sparsest, and tests the rest of the filter on each task that it meets.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, select, union_all

from noeta_client import v1 as pb
from noeta_client.contract.limits import MOST_COUNT
from noeta_client.errors import InvalidRequest
from noeta_server.store.db import tables
from noeta_server.store.db.statements import control, unindexed
from noeta_server.store.db.tables import BLOCK_KEYS, OPEN_FAILURE, TURN_FAILED, index_queue, key_blocks, tasks
from noeta_server.store.db.visibility import VISIBLE
from noeta_server.store.tasks import blocks, dismissals, spending
from noeta_server.store.tasks.records import successors, terms

Condition = ColumnElement[bool]

BAD_PAGE_TOKEN = "page_token must be the next_page_token of an earlier response"
_KEY_DIGITS = 18
# How many entries of an index are passed over to judge how sparse it is.
_SAMPLE = 1000
_TERM = tables.terms.c


def as_listing(chosen: pb.TaskFilter, **more: Any) -> pb.ListTasksRequest:
    return pb.ListTasksRequest(**{field.name: value for field, value in chosen.ListFields()}, **more)


def page_start(token: str) -> int:
    if not token.isdecimal() or len(token) > _KEY_DIGITS:
        raise InvalidRequest(BAD_PAGE_TOKEN)
    return int(token)


def newest_keys(
    db: Connection, namespace: str, request: pb.ListTasksRequest, count: int, *also: Condition
) -> list[int]:
    """The keys of the first `count` tasks from the request's page token on, which meet `also` as well."""
    if db.dialect.name == "postgresql":
        # When it underestimates a range, PostgreSQL would read all of it with a bitmap scan and then sort it.
        control(db, "SET LOCAL enable_bitmapscan = off")
    found: list[int] = []
    for low, high in _key_spans(db, namespace, request):
        found += db.scalars(_search(db, namespace, request, low, high, count - len(found), also))
        if len(found) == count:
            break
    return found


def _search(
    db: Connection,
    namespace: str,
    request: pb.ListTasksRequest,
    low: int,
    high: int,
    count: int,
    also: Sequence[Condition],
) -> Select[Any]:
    wanted = sorted(terms.for_labels(namespace, request.labels) | terms.for_words(namespace, request.text))
    conditions = [*_conditions(request), *also]
    newest = select(tasks.c.key).where(tasks.c.key.between(low, high)).order_by(tasks.c.key.desc())
    ranges = [newest.where(*each) for each in _ranges(namespace, request)]
    having = select(_TERM.task_key).where(_TERM.task_key.between(low, high)).order_by(_TERM.task_key.desc())
    lists = {term: having.where(_TERM.term == term) for term in wanted}
    if (term := _sparsest_term(db, request, lists, ranges)) is not None:
        row = select(func.count()).where(
            tasks.c.key == _TERM.task_key, *_within(namespace, request), *conditions
        )
        others = [has_term(other, _TERM.task_key) for other in wanted if other != term]
        return lists[term].where(*others, row.correlate(tables.terms).scalar_subquery() > 0).limit(count)
    conditions = [*(has_term(term, tasks.c.key) for term in wanted), *conditions]
    keys = union_all(*(select(each.where(*conditions).limit(count).subquery()) for each in ranges)).subquery()
    return select(keys.c.key).order_by(keys.c.key.desc()).limit(count)


def has_term(term: int, key: ColumnElement[int]) -> Condition:
    """This counts rows, since PostgreSQL may turn EXISTS into a join that starts from the wrong side."""
    other = tables.terms.alias()
    query = select(func.count()).where(other.c.term == term, other.c.task_key == key)
    return query.correlate_except(other).scalar_subquery() > 0


def _sparsest_term(
    db: Connection, request: pb.ListTasksRequest, lists: dict[int, Select[Any]], ranges: Sequence[Select[Any]]
) -> int | None:
    """The term whose tasks to walk, or None if it is better to walk the ranges of `tasks`."""
    if not lists or request.root_id or request.parent_id or request.id_prefix or request.ids:
        return None
    # The further back a sample reaches, the sparser its index is. One that runs out gives 0.
    samples = [each.offset(_SAMPLE).limit(1).scalar_subquery() for each in (*lists.values(), *ranges)]
    reached = [key or 0 for key in db.execute(select(*samples)).one()]
    reach, term = min(zip(reached, lists, strict=False))
    return term if reach <= max(reached[len(lists) :]) else None


def _statuses(request: pb.ListTasksRequest) -> list[int]:
    return sorted(set(request.statuses) or pb.TaskStatus.values()[1:])


def _within(namespace: str, request: pb.ListTasksRequest) -> list[Condition]:
    """These are written so that the planner cannot choose the broad indexes that start with their columns."""
    return [unindexed(tasks.c.namespace) == namespace, (tasks.c.status + 0).in_(_statuses(request))]


def _ranges(namespace: str, request: pb.ListTasksRequest) -> list[list[Condition]]:
    """Conditions that each select one range of an index on `tasks`."""
    here, within = tasks.c.namespace == namespace, _within(namespace, request)
    if request.root_id:
        is_the_root = (tasks.c.id == request.root_id) & tasks.c.root_id.is_(None)
        return [[*within, tasks.c.root_id == request.root_id], [*within, is_the_root]]
    if request.parent_id or request.id_prefix or request.ids:
        return [within]
    if request.over_budget:
        # The index of these tasks is not in key order, so they are all read. The subquery makes sure of that
        # index, where a planner would rather walk the whole table in order.
        return [[*within, tasks.c.key.in_(spending.STALLED_KEYS)]]
    if rare := list(_rare_states(request)):
        return [[here, within[1], *rare]]
    if request.agent:
        here &= tasks.c.agent == request.agent
    elif request.roots_only:
        here &= tasks.c.parent_id.is_(None)
    return [[here, tasks.c.status == status] for status in _statuses(request)]


def _rare_states(request: pb.ListTasksRequest) -> Iterator[Condition]:
    """Each of these has an index that holds only the tasks which meet it."""
    if request.unknown_outcomes:
        yield tasks.c.unknown_outcomes.is_not(None)
    if request.blocked:
        yield blocks.IS_BLOCKED
    if request.failed_turn:
        yield TURN_FAILED
    only_failed = _statuses(request) == [pb.TASK_STATUS_FAILED]
    if only_failed and request.roots_only and request.newest_only and request.undismissed:
        yield OPEN_FAILURE


def _conditions(request: pb.ListTasksRequest) -> Iterator[Condition]:
    yield from _rare_states(request)
    if request.agent:
        yield tasks.c.agent == request.agent
    if request.version:
        yield tasks.c.agent_version == request.version
    if request.ids:
        yield tasks.c.id.in_(request.ids[:])
    if request.parent_id:
        yield tasks.c.parent_id == request.parent_id
    if request.roots_only:
        yield tasks.c.parent_id.is_(None)
    if request.HasField("since"):
        yield tasks.c.created_at >= request.since
    if request.HasField("until"):
        yield tasks.c.created_at < request.until
    if prefix := request.id_prefix:
        # A prefix is tested as a range, so that the index on ids can be used.
        yield tasks.c.id.between(prefix, prefix + chr(0x10FFFF))
        yield func.substr(tasks.c.id, 1, len(prefix)) == prefix
    if request.newest_only:
        yield successors.NEXT_ID.is_(None)
    if request.over_budget:
        yield tasks.c.stalled.is_not(None)
    if request.undismissed:
        yield dismissals.UNDISMISSED
    yield VISIBLE


def _key_spans(db: Connection, namespace: str, request: pb.ListTasksRequest) -> Iterator[tuple[int, int]]:
    """The lowest and highest key of each stretch that may hold tasks of the wanted times, newest first.

    Keys are mostly in order of time, but an import gives new keys to old tasks.
    """
    top = page_start(request.page_token) if request.page_token else MOST_COUNT
    if not (request.HasField("since") or request.HasField("until")):
        yield 0, top
        return
    # Nothing is known yet of the times of queued tasks.
    queued = db.scalar(select(func.min(index_queue.c.task_key)))
    if queued is not None and queued <= top:
        yield queued, top
        top = queued - 1
    block = key_blocks.c
    overlaps = [block.latest >= request.since] if request.HasField("since") else []
    overlaps += [block.earliest < request.until] if request.HasField("until") else []
    query = select(block.block, overlaps[0] & overlaps[-1]).where(
        block.namespace == namespace, block.block <= top // BLOCK_KEYS
    )
    for wanted, group in groupby(db.execute(query.order_by(block.block.desc())).all(), lambda row: row[1]):
        if wanted:
            numbers = [row[0] for row in group]
            yield numbers[-1] * BLOCK_KEYS, min(top, (numbers[0] + 1) * BLOCK_KEYS - 1)
