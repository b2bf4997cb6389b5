"""Calls whose outcome is unknown: finding them in a log, and recording that a person has checked one.

A resolution is an inbox item, so it is verified, exported and deleted with its task. An ended task never
reads it, which leaves that task's log as it was.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from noeta_client import v1 as pb
from noeta_client.errors import AlreadyAnswered, CallNotFound, InvalidRequest
from noeta_server.kernel.task.events import is_unknown, is_unknown_step
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.tasks.records import forks, pages, successors
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.rows import TaskRow


@dataclass
class Unknown:
    call: pb.UnknownCall
    # Oldest first. The last one is the one that counts.
    resolutions: list[pb.Resolved] = field(default_factory=list)


def read_all(db: AnyConnection, task: TaskRow) -> list[Unknown]:
    """Every unknown outcome in the task's own log, whether or not it has been resolved."""
    found: dict[int, Unknown] = {}
    names: dict[str, str] = {}
    bodies: list[pb.Resolved] = []
    # A step that was recorded with no number is the newest one, and is known by the seq of its result.
    newest_step = ""
    for recorded in pages.read_all(db, task):
        event = recorded.event
        record, call = event.extension_recorded.workflow, None
        if event.HasField("tool_started"):
            names[event.tool_started.call.id] = event.tool_started.call.name
        elif record.HasField("step_started"):
            newest_step = names[str(record.step_started.call)] = record.step_started.name
        elif event.HasField("tool_finished"):
            name = names.pop(call_id := event.tool_finished.result.call_id, "")
            call = pb.UnknownCall(call_id=call_id, name=name) if is_unknown(event.tool_finished) else None
        elif record.HasField("step_finished"):
            number = record.step_finished.call
            name = names.pop(str(number), "" if number else newest_step)
            if is_unknown_step(record.step_finished):
                call = pb.UnknownCall(call_id=str(number or recorded.seq), name=name, step=True)
        bodies += (item.body.resolved for item in event.input_taken.items if item.body.HasField("resolved"))
        if call is not None:
            call.task_id, call.seq = task.id, recorded.seq
            found[recorded.seq] = Unknown(call)
    bodies += (item.body.resolved for item in _unread_resolutions(db, task))
    for resolved in bodies:
        if not resolved.task_id and resolved.seq in found:
            found[resolved.seq].resolutions.append(resolved)
    return list(found.values())


def _unread_resolutions(db: AnyConnection, task: TaskRow) -> Iterator[pb.InboxItem]:
    return (item for item in inbox.read_unread(db, task) if item.body.resolved.call_id)


def resolutions_for_retry(db: AnyConnection, task: TaskRow) -> list[pb.InboxItem]:
    """The newest resolution of each call in the task's history, where no log has it yet."""
    newest = {}
    # The oldest task comes last, so that its own resolutions replace any copies that are out of date.
    for source in forks.history_of(db, task):
        for item in _unread_resolutions(db, source):
            resolved = item.body.resolved
            resolved.task_id = resolved.task_id or source.id
            newest[resolved.task_id, resolved.seq] = item
    return list(newest.values())


def remedy_for(call: pb.UnknownCall) -> str:
    command = f"noeta resolve {shlex.join([call.task_id, call.call_id])}"
    if call.step:
        return f"{command} --not-happened, or {command} --happened --result JSON"
    return f"{command} --note TEXT"


def find(db: AnyConnection, namespace: str, request: pb.ResolveRequest) -> Unknown:
    """Look in the named task, and then through the history of the newest task in its line.

    A call that is not yet resolved is chosen ahead of one that is.
    """
    newest = successors.read_newest(db, namespace, request.task_id)
    named = successors.find(db, namespace, request.task_id) or newest
    resolved: list[Unknown] = []
    for task in {task.key: task for task in (named, *forks.history_of(db, newest))}.values():
        calls = read_all(db, task)
        matches = [each for each in calls if each.call.call_id == request.call_id]
        matches = matches or [each for each in calls if each.call.name == request.call_id]
        if unresolved := [each for each in matches if not each.resolutions]:
            return _only_one(unresolved, request)
        resolved = resolved or matches
    if resolved:
        return _still_open_to_change(_only_one(resolved, request), request, newest)
    raise CallNotFound(
        f"Task {request.task_id} has no call {request.call_id!r} whose outcome is unknown; "
        f"`noeta show {shlex.quote(request.task_id)}` lists those that it has"
    )


def _still_open_to_change(unknown: Unknown, request: pb.ResolveRequest, newest: TaskRow) -> Unknown:
    """Once a retry has acted on a finding, accepting another would suggest that this can be undone."""
    last = unknown.resolutions[-1]
    differs = (request.happened, request.result_json) != (last.happened, last.result_json)
    retried = newest.id != unknown.call.task_id and newest.status != pb.TASK_STATUS_FAILED
    if retried and differs and last.HasField("happened") and request.HasField("happened"):
        found = "had happened" if last.happened else "had not happened"
        raise AlreadyAnswered(
            f"It is too late to change that: the retry {newest.id} has gone on from the finding that "
            f"{unknown.call.name!r} {found}. See `noeta show {shlex.quote(newest.id)}`"
        )
    return unknown


def _only_one(matches: list[Unknown], request: pb.ResolveRequest) -> Unknown:
    if len(matches) > 1:
        raise InvalidRequest(
            f"{len(matches)} calls named {request.call_id!r} have an unknown outcome; "
            f"`noeta show {shlex.quote(request.task_id)}` gives the id of each"
        )
    if request.result_json and not matches[0].call.step:
        raise InvalidRequest("Only a workflow's step takes a result; to tell an agent, send it a message")
    return matches[0]


def resolve(batch: Batch, caller: Caller, request: pb.ResolveRequest, unknown: Unknown) -> pb.Accepted:
    """`unknown` comes from `find`, which reads whole logs and so must not run inside the write."""
    task, earlier = batch.tasks.get(caller.namespace, unknown.call.task_id), unknown.resolutions
    resolved = pb.Resolved(
        call_id=unknown.call.call_id,
        seq=unknown.call.seq,
        happened=request.happened if request.HasField("happened") else None,
        result_json=request.result_json,
        note=request.note,
        amends=len(earlier) > 1,
    )
    accepted = pb.Accepted(task_id=task.id, after_seq=task.last_seq, repeat=True)
    if earlier[-1:] == [resolved]:
        return accepted
    if earlier and request.keep_earlier:
        raise AlreadyAnswered(f"Call {resolved.call_id!r} has already been resolved in another way")
    resolved.amends = bool(earlier)
    # Clients cannot use keys that start with "answer:". The count catches two people who resolve at once.
    body, key = pb.InboxBody(resolved=resolved), f"answer:unknown:{resolved.seq}:{len(earlier)}"
    if (rival := inbox.find_key(batch, task, key)) is None:
        inbox.add(batch, task, body, key, caller.name)
        accepted.inbox_seq, accepted.repeat = task.inbox_seq, False
    elif rival.digest != inbox.digest_of(body):
        raise AlreadyAnswered(f"Someone else has just resolved call {resolved.call_id!r} in another way")
    return accepted
