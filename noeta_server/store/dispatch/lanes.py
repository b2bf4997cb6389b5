"""Finding the first tasks that a runner may claim, without reading through those of other versions.

Every task starts in the main lane of its agent and queue. A request for work that meets a task which its
version may not take sets that task aside, in a lane with the others that are bound to the same versions. So
one task of a lane shows whether a runner may take from it, and a lane that it may not take from costs it
one row however long the lane is. A task returns to the main lane when it is claimed.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Select,
    case,
    exists,
    func,
    literal,
    literal_column,
    null,
    or_,
    select,
    true,
    tuple_,
    union_all,
)
from sqlalchemy.dialects.postgresql import array

from noeta_client import v1 as pb
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import CLAIMABLE_AT, refusals, tasks
from noeta_server.store.tasks.placement import eligibility, lifecycle, suspects, versions
from noeta_server.store.tasks.placement.queueing import Band, band_at, priority_at
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS
from noeta_server.store.txn.rows import TaskRow

_MAIN = ""
_LANE, _PLACE = map(TaskRow.__struct_fields__.index, ("lane", "place"))
# Past this many, the rest wait for a later transaction, so that other writes are not held up.
_MOST_SET_ASIDE = 2 * PART_TASKS

_LANE_KEY = tasks.c.queue, tasks.c.agent, tasks.c.lane
# The condition is written as `tasks_set_aside` has it, with no placeholder, so that the index can be used.
_FIRST_ASIDE = select(tasks).where(tasks.c.lane != literal_column("''")).order_by(*_LANE_KEY).limit(1)
_NEXT_ASIDE = Statement(
    _FIRST_ASIDE.where(tasks.c.namespace == arg(0), tuple_(*_LANE_KEY) > tuple_(arg(1), arg(2), arg(3)))
)


class Terms(NamedTuple):
    """What one runner may be given."""

    namespace: str
    queues: list[str]
    agents: dict[str, pb.AgentInfo]
    # The runner's id and incarnation.
    runner: tuple[str, int]
    # Selects the due tasks of the main lanes, and one task of any other lane if there is one. The arguments
    # are the two of `runner`, the time, 1 if expired leases may be taken over and 0 if not, the number of
    # lost claims that rules a task out, the most rows of each range, and the place to start after. Each
    # dialect has a statement.
    due: dict[str, Statement]
    # Selects the due tasks of one lane. It takes the queue, agent and lane, and then the same arguments.
    due_in_lane: Statement
    # The runner may hold only one task that has lost this many claims.
    rationed_from: int


@lru_cache(maxsize=256)
def terms_for(namespace: str, registration: bytes) -> Terms:
    registered = pb.RegisterRequest.FromString(registration)
    queues = list(dict.fromkeys(registered.queues))
    agents = {agent.name: agent for agent in registered.agents}
    return Terms(
        namespace,
        queues,
        agents,
        (registered.runner.id, registered.runner.incarnation),
        *_due_statements(namespace, tuple(queues), tuple(agents)),
        suspects.ONE_FOR_EACH_RUNNER if registered.isolates_suspects else suspects.SUSPECT,
    )


@lru_cache(maxsize=256)
def _due_statements(
    namespace: str, queues: tuple[str, ...], agents: tuple[str, ...]
) -> tuple[dict[str, Statement], Statement]:
    """Runners of one app share these, since making them holds the store up for tens of milliseconds."""
    held = case((tasks.c.runner_id.is_(None), 0), else_=1)

    def due(first_arg: int, *where: ColumnElement[bool]) -> list[Select[*tuple[Any, ...]]]:
        """Make one query for the tasks that have no place, and one for those that have."""
        arguments = map(arg, range(first_arg, first_arg + 7))
        runner_id, incarnation, now, may_take_over, losses_under, limit, after_place = arguments
        refused = exists().where(
            refusals.c.task_key == tasks.c.key,
            refusals.c.runner_id == runner_id,
            refusals.c.incarnation == incarnation,
        )
        claimable = (
            select(tasks)
            .where(
                tasks.c.namespace == namespace,
                *where,
                now >= CLAIMABLE_AT,
                held <= may_take_over,
                # A runner that asks for work is alive, so it may still be running its own tasks whose leases
                # expired.
                or_(tasks.c.runner_id.is_(None), tasks.c.runner_id != runner_id),
                tasks.c.takeovers + held < losses_under,
                ~refused,
            )
            .limit(limit)
            .with_for_update(skip_locked=True)
        )
        return [
            claimable.where(tasks.c.place == 0).order_by(CLAIMABLE_AT),
            claimable.where(tasks.c.place > after_place).order_by(tasks.c.place, CLAIMABLE_AT),
        ]

    in_main = tasks.c.lane == _MAIN
    main = due(
        0,
        tasks.c.queue.in_([literal(queue) for queue in queues]),
        tasks.c.agent.in_([literal(name) for name in agents] or [null()]),
        in_main,
    )
    merged = main
    if len(queues) * len(agents) > 1:
        # PostgreSQL would answer `main` by sorting every due task, so it reads the start of each range.
        queue, agent = (
            func.unnest(array([literal(each) for each in names])).table_valued("name").render_derived()
            for names in (queues, agents)
        )
        ranges = due(0, tasks.c.queue == queue.c.name, tasks.c.agent == agent.c.name, in_main)
        merged = [
            select(each)
            .select_from(queue.join(agent, true()).join(each, true()))
            .order_by(each.c.place, func.coalesce(each.c.lease_until, each.c.ready_at, each.c.wake_at))
            .limit(arg(5))
            for each in (query.lateral() for query in ranges)
        ]
    one_aside = _FIRST_ASIDE.where(tasks.c.namespace == namespace)
    return (
        {"sqlite": _all_of(*main, one_aside), "postgresql": _all_of(*merged, one_aside)},
        _all_of(*due(3, tasks.c.queue == arg(0), tasks.c.agent == arg(1), tasks.c.lane == arg(2))),
    )


def _all_of(*queries: Select[*tuple[Any, ...]]) -> Statement:
    return Statement(union_all(*(select(query.subquery()) for query in queries)))


def due_tasks(batch: Batch, terms: Terms, losses_under: int, count: int) -> list[TaskRow]:
    """Lock and return tasks that the runner may claim, among which are the `count` that are served first."""
    bounds = *terms.runner, batch.now, int(not batch.takeovers_paused), losses_under
    main = terms.due[batch.db.dialect.name]
    found, any_aside = _from_lane(batch, terms, partial(main.rows, batch.db, *bounds), _MAIN, count)
    for head in _one_of_each_lane(batch, terms) if any_aside else ():
        if _allowed(batch, terms, head):
            read = partial(terms.due_in_lane.rows, batch.db, head.queue, head.agent, head.lane, *bounds)
            found |= _from_lane(batch, terms, read, head.lane, count)[0]
    return list(found.values())


def _from_lane(
    batch: Batch, terms: Terms, read: Callable[[int, int], Sequence[Any]], lane: str, count: int
) -> tuple[dict[int, TaskRow], bool]:
    """Return the tasks that may be claimed, by key, and whether there are other lanes to look in."""
    found: dict[int, TaskRow] = {}
    limit, band = count, Band.RESUMED
    while count:
        rows = read(limit, band.first_place - 1)
        own = [row for row in rows if row[_LANE] == lane]
        places = [row[_PLACE] for row in own if row[_PLACE]]
        moved_before = batch.set_aside
        found |= {task.key: task for task in _sift(batch, terms, own)}
        # The rows that have just moved may have hidden others that should be served first.
        cut_short = limit in (len(places), len(own) - len(places))
        if cut_short and moved_before < batch.set_aside < _MOST_SET_ASIDE:
            limit = count + PART_TASKS
        elif len(places) == limit and (unread := _band_to_read_next(places)):
            limit, band = count, unread
        else:
            return found, len(own) < len(rows)
    return found, False


def _band_to_read_next(places: list[int]) -> Band | None:
    """Return where to go on after a read that its limit cut short, or None if it has found enough."""
    last = max(places)
    if priority_at(last) > min(map(priority_at, places)):
        # The rest of the last band may outrank rows of earlier bands that took up the limit.
        return band_at(last)
    return Band(band_at(last) + 1) if band_at(last) < Band.NEW_CHILD else None


def _one_of_each_lane(batch: Batch, terms: Terms) -> Iterator[TaskRow]:
    """Yield an unlocked copy of one task from each of the runner's lanes but the main ones."""
    after = "", "", _MAIN
    while row := _NEXT_ASIDE.first(batch.db, terms.namespace, *after):
        task = TaskRow(*row)
        # A lane's name has a fixed length, so this sorts before the next lane. SQLite would otherwise read
        # through all of this lane to get past it.
        after = task.queue, task.agent, task.lane + "0"
        if task.queue in terms.queues and task.agent in terms.agents:
            yield task


def _sift(batch: Batch, terms: Terms, rows: Sequence[Any]) -> list[TaskRow]:
    """Return the tasks that the runner's versions may take, each with a place, and set the others aside."""
    allowed = []
    for task in batch.tasks.adopt(rows):
        if _allowed(batch, terms, task):
            allowed.append(task)
            if not task.place and task.runner_id is None:
                lifecycle.join_queue(batch, task)
                batch.set_aside += 1
        else:
            bound_to = task.agent_version, bool(task.pinned), task.blocked_by, task.once_blocked_by
            task.lane = hashlib.sha256(repr(bound_to).encode()).hexdigest()[:16]
            batch.set_aside += 1
    return allowed


def _allowed(batch: Batch, terms: Terms, task: TaskRow) -> bool:
    version = versions.name_of(terms.agents[task.agent])
    if eligibility.is_free_for(task, version):
        return True
    return eligibility.fleet_of(batch, terms.namespace).allows(task, version)
