"""A client's post: telling a repeat from a new item, and refusing what does not fit the task."""

from noeta_client import v1 as pb
from noeta_client.contract.limits import UNREAD_ITEMS
from noeta_client.errors import (
    AlreadyAnswered,
    DedupeConflict,
    InboxFull,
    InvalidRequest,
    RequestClosed,
    RequestNotFound,
    TaskEnded,
)
from noeta_server.kernel.task.waits import check_answer
from noeta_server.store.tasks import applying, blocks, turn_stops
from noeta_server.store.tasks.delivery import inbox, pending, stops
from noeta_server.store.tasks.placement import agents
from noeta_server.store.tasks.records import blobs, successors
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.rows import TaskRow


def post(batch: Batch, caller: Caller, request: pb.PostRequest) -> pb.Accepted:
    task, body = _recipient(batch, caller.namespace, request), request.body
    kind, key = body.WhichOneof("kind"), inbox.key_for(body, request.dedupe_key)
    accepted = pb.Accepted(task_id=task.id, after_seq=task.last_seq)
    if body.cancel.message_id:
        stop = turn_stops.plan(batch, batch.tasks.get(caller.namespace, request.task_id), body.cancel)
        if stop is None or inbox.find_key(batch, task, stop[1]):
            accepted.repeat = stop is not None
            return accepted
        body, key = stop
    asked = pending.find(batch, task, body.answer.request_id) if kind == "answer" else None
    # Two tasks of a line may use one request id. An answer that names the one which asked is only for it.
    own_request = asked is not None and task.id == request.task_id
    earlier = (inbox.find_key if own_request else inbox.find_key_in_line)(batch, task, key)
    # A deadline's denial is stored under the answer's key too, but a client's answer never counts as its
    # repeat.
    if earlier is not None and (asked is None or asked.answered or earlier.task_id != task.id):
        if earlier.digest == inbox.digest_of(body):
            taker = batch.tasks.find(task.namespace, earlier.task_id) or task
            return pb.Accepted(task_id=taker.id, inbox_seq=earlier.seq, after_seq=taker.last_seq, repeat=True)
        if kind == "answer":
            raise AlreadyAnswered(f"Request {body.answer.request_id!r} already has a different answer")
        raise DedupeConflict(f"The key {key!r} was already posted with other content; use a new key")
    if task.ended:
        if kind == "cancel":
            if body.cancel.force and task.children:
                # Its children may still be cleaning up after a plain cancel.
                applying.cancel_children(batch, task, force=True)
            return accepted
        way_on = "retry" if task.status == pb.TASK_STATUS_FAILED else "fork"
        raise TaskEnded(f"Task {task.id} has ended; to go on from it, use `noeta {way_on} {task.id}`")
    if task.unread >= UNREAD_ITEMS and kind not in ("cancel", "resume"):
        raise InboxFull(f"Task {task.id} has {UNREAD_ITEMS:,} unread items; wait for a runner to take them")
    if kind == "answer":
        _check_answer(batch, task, asked, body.answer)
        pending.close(batch, task, [body.answer.request_id], answered=True)
    elif kind == "message":
        blobs.tie(batch, task, blobs.named_in(batch, task.namespace, body.message))
    elif kind == "resume":
        blocks.check_resume(batch, task, body.resume)
        blocks.resume(batch, task)
    inbox.add(batch, task, body, key, caller.name)
    if body.HasField("cancel") and task.children:
        stops.pass_on(batch, task, body.cancel)
    accepted.inbox_seq = task.inbox_seq
    return accepted


def _recipient(batch: Batch, namespace: str, request: pb.PostRequest) -> TaskRow:
    """The newest task of the line, unless this answers a request that the named task made."""
    named, answer = batch.tasks.find(namespace, request.task_id), request.body.answer
    if named and named.ended and answer.request_id and pending.find(batch, named, answer.request_id):
        return named
    return successors.lock_newest(batch, namespace, request.task_id) or batch.tasks.get(
        namespace, request.task_id
    )


def _check_answer(batch: Batch, task: TaskRow, asked: pending.Asked | None, answer: pb.Answer) -> None:
    name = f"request {answer.request_id!r}"
    if asked is None:
        raise RequestNotFound(f"Task {task.id} has made no {name}; `noeta pending` lists the open ones")
    request = asked.open
    if request is None or (request.HasField("deadline") and request.deadline <= batch.now):
        raise RequestClosed(f"It is too late to answer {name}: it expired, or its call ended")
    if answer.arguments_json and agents.info_of(batch.db, task.namespace, task.agent).workflow:
        # The workflow's code would go on with its own values, whatever the reviewer had written.
        raise InvalidRequest(f"A workflow made {name}, so it has no arguments to edit; allow or deny it")
    try:
        check_answer(request, answer)
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
