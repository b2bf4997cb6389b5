"""Keeping schedules, and firing those that are due."""

import logging

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.limits import DEFAULT_PAGE, ITEM_BYTES
from noeta_client.errors import InvalidRequest, NoetaError, ScheduleNotFound
from noeta_server.store.db.tables import schedules
from noeta_server.store.dispatch import schedule_runs
from noeta_server.store.dispatch.cron import next_firing, zone_named
from noeta_server.store.tasks import creation
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller

log = logging.getLogger(__name__)

# The most schedules that one transaction fires, which bounds how long it holds up other writes.
_FIRINGS = 50


def put(batch: Batch, namespace: str, definition: pb.PutScheduleRequest) -> pb.Schedule:
    definition.time_zone = zone_named(definition.time_zone).key
    next_at = next_firing(definition.cron, definition.time_zone, batch.now)
    creation.check_agent(batch, namespace, definition.agent)
    schedule = _find(batch, namespace, definition.name)
    if schedule is None:
        schedule = pb.Schedule()
        batch.db.execute(insert(schedules).values(namespace=namespace, name=definition.name, payload=b""))
    before = schedule.definition
    if not schedule.paused and (before.cron, before.time_zone) != (definition.cron, definition.time_zone):
        schedule.next_at = next_at
    schedule.definition.CopyFrom(definition)
    return _save(batch, namespace, schedule)


def set_paused(batch: Batch, namespace: str, name: str, paused: bool) -> pb.Schedule:
    schedule = _find(batch, namespace, name)
    if schedule is None:
        raise ScheduleNotFound(f"There is no schedule named {name!r}; `noeta schedule list` shows them")
    if paused:
        schedule.ClearField("next_at")
    elif schedule.paused:
        _advance(schedule, batch.now)
    schedule.paused = paused
    return _save(batch, namespace, schedule)


def remove(batch: Batch, namespace: str, name: str) -> bool:
    return batch.db.execute(delete(schedules).where(_named(namespace, name))).rowcount > 0


def list_page(db: Connection, namespace: str, request: pb.ListSchedulesRequest) -> pb.ListSchedulesResponse:
    count, room = request.page_size or DEFAULT_PAGE, ITEM_BYTES
    query = select(schedules.c.name, schedules.c.payload).where(
        schedules.c.namespace == namespace, schedules.c.name >= request.page_token
    )
    response = pb.ListSchedulesResponse()
    with db.execute(query.order_by(schedules.c.name).limit(count + 1)) as rows:
        for name, payload in rows:
            room -= len(payload) + schedule_runs.MOST_BYTES
            if len(response.schedules) == count or (room < 0 and response.schedules):
                response.next_page_token = name
                break
            response.schedules.add().MergeFromString(payload)
    for schedule in response.schedules:
        schedule_runs.add_outcomes(db, namespace, schedule)
    return response


def any_due(db: Connection, now: float) -> bool:
    return db.scalar(select(schedules.c.name).where(schedules.c.next_at <= now).limit(1)) is not None


def fire_due(batch: Batch) -> None:
    """Each schedule advances in the transaction that creates its task."""
    due = select(schedules.c.namespace, schedules.c.payload).where(schedules.c.next_at <= batch.now)
    query = due.order_by(schedules.c.next_at, schedules.c.namespace, schedules.c.name).limit(_FIRINGS)
    for namespace, payload in batch.db.execute(query.with_for_update()).all():
        schedule = pb.Schedule.FromString(payload)
        schedule.last_at, schedule.last_task_id, schedule.last_error = batch.now, "", ""
        try:
            schedule.last_task_id = _create_task(batch, namespace, schedule)
        except NoetaError as refusal:
            _note_failure(schedule, refusal)
        schedule_runs.note_firing(schedule)
        try:
            # The next firing is counted from now, so that missed firings collapse into this one.
            _advance(schedule, batch.now)
        except InvalidRequest as refusal:
            # This store may not know the time zone. If the schedule stayed due, it would hold up all the
            # others.
            _note_failure(schedule, refusal)
            schedule.paused = True
            schedule.ClearField("next_at")
        _save(batch, namespace, schedule)


def _create_task(batch: Batch, namespace: str, schedule: pb.Schedule) -> str:
    definition = schedule.definition
    request = pb.CreateRequest(
        agent=definition.agent,
        say=pb.Say(message=text_message(definition.text), when=pb.WHEN_NEXT_TURN),
        config=definition.config,
        queue=definition.queue,
        labels=definition.labels,
        priority=definition.priority,
        dedupe_key=f"schedule:{definition.name}:{schedule.next_at:.0f}",
    )
    request.config.one_shot = True
    caller = Caller(namespace=namespace, name=f"schedule:{definition.name}")
    return creation.create(batch, caller, creation.task_id_for(caller, request), request).task_id


def _advance(schedule: pb.Schedule, now: float) -> None:
    schedule.next_at = next_firing(schedule.definition.cron, schedule.definition.time_zone, now)


def _note_failure(schedule: pb.Schedule, refusal: NoetaError) -> None:
    schedule.last_error = str(refusal)
    log.warning("The schedule %r failed: %s", schedule.definition.name, refusal)


def _named(namespace: str, name: str) -> ColumnElement[bool]:
    return (schedules.c.namespace == namespace) & (schedules.c.name == name)


def _find(batch: Batch, namespace: str, name: str) -> pb.Schedule | None:
    payload = batch.db.scalar(select(schedules.c.payload).where(_named(namespace, name)).with_for_update())
    return None if payload is None else pb.Schedule.FromString(payload)


def _save(batch: Batch, namespace: str, schedule: pb.Schedule) -> pb.Schedule:
    next_at = schedule.next_at if schedule.HasField("next_at") else None
    row = update(schedules).where(_named(namespace, schedule.definition.name))
    batch.db.execute(row.values(next_at=next_at, payload=schedule.SerializeToString()))
    # The stored runs have no outcomes, and would read as if their tasks had been deleted.
    schedule.ClearField("recent_runs")
    return schedule
