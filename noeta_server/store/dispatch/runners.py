"""Runners: their registrations, and the leases that they renew or give back."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, delete, select, update

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_client.errors import ClaimLost, InvalidRequest
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import agents, refusals, runners, tasks
from noeta_server.store.tasks.placement import lifecycle, suspects, versions
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_REASON_CHARS = 1000

_NAMED = (runners.c.namespace == arg(0), runners.c.id == arg(1))
_FIND = Statement(
    select(runners.c.incarnation, runners.c.claim_number, runners.c.registration, runners.c.seen_at)
    .where(*_NAMED)
    .with_for_update()
)
_INSERT, _DELETE = insert_into(runners), Statement(delete(runners).where(*_NAMED))
_SEEN = update(runners).values(seen_at=arg(2)).where(*_NAMED, runners.c.incarnation == arg(3))
_RENEWED, _ASKED = Statement(_SEEN), Statement(_SEEN.values(claim_number=arg(4)))
_REDESCRIBED = Statement(update(runners).values(registration=arg(2)).where(*_NAMED))
_INSERT_AGENT = insert_into(agents)
_DELETE_AGENT = Statement(delete(agents).where(agents.c.namespace == arg(0), agents.c.name == arg(1)))
_INSERT_REFUSAL = insert_into(refusals)
_HELD = select(tasks).where(tasks.c.namespace == arg(0), tasks.c.runner_id == arg(1))
_LOCK_HELD = Statement(_HELD.order_by(tasks.c.id).with_for_update())
_HELD_UNREAD = Statement(_HELD.where(tasks.c.inbox_seq > tasks.c.inbox_taken))


class Known(NamedTuple):
    incarnation: int
    claim_number: int
    registration: bytes
    seen_at: float


def _find(batch: Batch, namespace: str, runner: pb.RunnerIdentity) -> Known | None:
    row = _FIND.first(batch.db, namespace, runner.id)
    known = None if row is None else Known(*row)
    if known is not None and known.incarnation > runner.incarnation:
        raise ClaimLost(f"A newer incarnation of runner {runner.id} has registered; stop this one")
    return known


def current(batch: Batch, namespace: str, runner: pb.RunnerIdentity) -> Known:
    known = _find(batch, namespace, runner)
    if known is None or known.incarnation != runner.incarnation:
        raise InvalidRequest(f"Runner {runner.id} has not registered this incarnation; call Register first")
    return known


def note_claim(batch: Batch, namespace: str, request: pb.ClaimRequest) -> None:
    runner = request.runner
    batch.db.defer(_ASKED, (namespace, runner.id, batch.now, runner.incarnation, request.number))


def held_tasks(batch: Batch, namespace: str, runner_id: str) -> list[TaskRow]:
    return batch.tasks.adopt(_LOCK_HELD.rows(batch.db, namespace, runner_id))


def register(batch: Batch, namespace: str, request: pb.RegisterRequest) -> pb.RegisterResponse:
    runner, claim_number = request.runner, 0
    known = _find(batch, namespace, runner)
    if known is not None and known.incarnation == runner.incarnation:
        claim_number = known.claim_number
    elif known is not None:
        _note_replaced(batch, namespace, runner.id)
        _void_claims(batch, namespace, runner.id)
    if request.replaces and request.replaces != runner.id:
        _note_replaced(batch, namespace, request.replaces)
        batch.db.defer(_DELETE, (namespace, request.replaces))
        _void_claims(batch, namespace, request.replaces)
    batch.db.defer(_DELETE, (namespace, runner.id))
    registration = request.SerializeToString()
    batch.db.defer(_INSERT, (namespace, runner.id, runner.incarnation, claim_number, batch.now, registration))
    by_name = {agent.name: agent for agent in request.agents}
    for name in by_name:
        batch.db.defer(_DELETE_AGENT, (namespace, name))
    for name, agent in by_name.items():
        batch.db.defer(_INSERT_AGENT, (namespace, name, agent.SerializeToString()))
    versions.register(batch, namespace, [by_name[name] for name in sorted(by_name)])
    batch.fleets.clear()
    return pb.RegisterResponse(lease_seconds=batch.settings.lease_s)


def _note_replaced(batch: Batch, namespace: str, runner_id: str) -> None:
    if row := _FIND.first(batch.db, namespace, runner_id):
        old = Known(*row)
        versions.note_replaced(
            batch, namespace, pb.RegisterRequest.FromString(old.registration).agents, old.seen_at
        )


def _void_claims(batch: Batch, namespace: str, runner_id: str) -> None:
    for task in held_tasks(batch, namespace, runner_id):
        lifecycle.void_claim(batch, task)


def renew(batch: Batch, namespace: str, request: pb.RenewRequest) -> pb.RenewResponse:
    runner, response = request.runner, pb.RenewResponse()
    known = _FIND.first(batch.db, namespace, runner.id)
    if known is None or Known(*known).incarnation != runner.incarnation:
        return pb.RenewResponse(lost=request.leases)
    batch.db.defer(_RENEWED, (namespace, runner.id, batch.now, runner.incarnation))
    if request.draining:
        registration = pb.RegisterRequest.FromString(Known(*known).registration)
        registration.draining = True
        batch.db.defer(_REDESCRIBED, (namespace, runner.id, registration.SerializeToString()))
    batch.fleets.clear()
    listed = {(lease.task_id, lease.epoch): lease for lease in request.leases}
    listed_through = request.listed_through if request.HasField("listed_through") else math.inf
    for task in held_tasks(batch, namespace, runner.id):
        if listed.pop((task.id, task.epoch), None) is not None or task.claim_number > listed_through:
            lifecycle.renew_lease(batch, task)
            if task.unread:
                response.words.append(task.inbox_notice())
        elif task.lease_expired(batch.now):
            # The runner has dropped the task. Its own requests for work skip tasks that it holds, and there
            # may be no other runner to take this one over.
            lifecycle.void_claim(batch, task)
    response.lost.extend(listed.values())
    return response


def release(batch: Batch, namespace: str, request: pb.ReleaseRequest) -> pb.ReleaseResponse:
    runner, reason = request.runner, clip(request.cannot_run, _REASON_CHARS).encode()
    for lease in request.leases:
        task = batch.tasks.find(namespace, lease.task_id)
        if task is None or not task.held_by(runner, lease):
            continue
        if request.isolate:
            suspects.count_lost_claim(batch, task, at_least=suspects.ALONE)
        lifecycle.make_ready(batch, task)
        if reason:
            batch.db.defer(_INSERT_REFUSAL, (task.key, runner.id, runner.incarnation, reason))
            task.refused_at, task.review_at = task.refused_at or batch.now, batch.now
    return pb.ReleaseResponse()


def with_unread(db: Connection, names: Iterable[tuple[str, str]]) -> list[TaskRow]:
    """The tasks with unread items that these runners hold, by namespace and id."""
    return [TaskRow(*row) for name in names for row in _HELD_UNREAD.rows(db, *name)]


def unread_notices(db: Connection, namespace: str, runner: pb.RunnerIdentity) -> list[pb.InboxWord]:
    return [task.inbox_notice() for task in with_unread(db, [(namespace, runner.id)])]
