"""Choosing the tasks that a runner gets."""

from contextlib import suppress

from google.protobuf.message import DecodeError
from sqlalchemy import func, select

from noeta_client import v1 as pb
from noeta_server.store.db.statements import Lookup
from noeta_server.store.db.tables import events, tasks
from noeta_server.store.db.tables import inbox as items
from noeta_server.store.dispatch import fairness, lanes, runners
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.tasks.limits.agents import admit
from noeta_server.store.tasks.placement import lifecycle, suspects, versions
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

# This keeps the tasks' ids and other fixed fields, which `inbox.Allowance` does not count, well under 1 MiB.
_MOST_TASKS = 1000

# A new task's first event and single inbox item go out with its claim if they are smaller than this. One
# query fetches them for all of the claimed tasks.
_SMALL_BYTES = 16 * 1024
_FIRST_EVENTS = Lookup(
    lambda keys: select(events.c.task_key, events.c.payload).where(
        events.c.task_key.in_(keys), events.c.last_seq == 1, func.length(events.c.payload) < _SMALL_BYTES
    )
)
# This is a subquery, since PostgreSQL may plan a join so that it reads every item that a task has ever had.
_NEXT_ITEM = select(items.c.payload).where(
    items.c.task_key == tasks.c.key,
    items.c.seq == tasks.c.inbox_taken + 1,
    func.length(items.c.payload) < _SMALL_BYTES,
)
_NEXT_ITEMS = Lookup(
    lambda keys: select(tasks.c.key, _NEXT_ITEM.scalar_subquery()).where(tasks.c.key.in_(keys)),
    # The query that chose these tasks has just written their rows, and a grant does not change this column.
    ignoring=[tasks.c.inbox_taken],
)


def claim(batch: Batch, namespace: str, request: pb.ClaimRequest, new: bool) -> pb.ClaimResponse | None:
    """Try to give a runner tasks.

    None means that the request should wait, and be tried again with `new` false.
    """
    runner, number = request.runner, request.number
    known = runners.current(batch, namespace, runner)
    if number < known.claim_number:
        return pb.ClaimResponse(now=batch.now)
    given: list[TaskRow] = []
    if new and number == known.claim_number:
        held = runners.held_tasks(batch, namespace, runner.id)
        given = [task for task in held if task.claim_number == number]
        for task in given:
            lifecycle.renew_lease(batch, task)
    if not given:
        terms = lanes.terms_for(namespace, known.registration)
        given = admit(batch, namespace, lambda: _choose(batch, namespace, request, terms))
        for task in given:
            lifecycle.grant(batch, task, runner.id, number)
            versions.note_claim(task, terms.agents[task.agent])
    # A runner asks again as soon as it is given a task. Recording that new request at once would cost a
    # commit ahead of the task's first append, so a request that waits is recorded on a later try.
    if number > known.claim_number and (given or not new or request.wait_seconds <= 0):
        runners.note_claim(batch, namespace, request)
    return _describe(batch, given) if given else None


def _choose(batch: Batch, namespace: str, request: pb.ClaimRequest, terms: lanes.Terms) -> list[TaskRow]:
    def first(losses_under: int, count: int) -> list[TaskRow]:
        return fairness.pick(lanes.due_tasks(batch, terms, losses_under, count), count)

    count, bound = min(request.max_tasks, _MOST_TASKS), terms.rationed_from
    found = first(suspects.FATAL, count)
    suspect = next((task for task in found if suspects.losses(task) >= bound), None)
    if suspect is None:
        return found
    if any(task.takeovers >= bound for task in runners.held_tasks(batch, namespace, request.runner.id)):
        return first(bound, count)
    return [suspect, *first(bound, count - 1)]


def _describe(batch: Batch, given: list[TaskRow]) -> pb.ClaimResponse:
    response, allowance = pb.ClaimResponse(now=batch.now), inbox.Allowance()
    logs = dict(_FIRST_EVENTS.rows(batch.db, [task.key for task in given if task.last_seq == 1]))
    only_items = dict(_NEXT_ITEMS.rows(batch.db, [task.key for task in given if task.unread == 1]))
    for task in given:
        claimed = response.tasks.add(
            task_id=task.id, epoch=task.epoch, agent=task.agent, last_seq=task.last_seq
        )
        claimed.log_id = f"{task.key}@{task.created_at}"
        if task.takeovers:
            claimed.isolation = suspects.isolation(task)
        if (log := logs.get(task.key)) and allowance.spend(len(log)):
            # A damaged log is left out. The runner then reads it, finds the damage and ends the task.
            with suppress(DecodeError):
                claimed.events.extend(pb.EventPage.FromString(log).events)
        if (item := only_items.get(task.key)) and allowance.spend(len(item)):
            claimed.unread.last_seq = task.inbox_seq
            claimed.unread.items.add().MergeFromString(item)
        elif task.unread:
            allowance.fill(batch.db, task, claimed.unread)
    return response
