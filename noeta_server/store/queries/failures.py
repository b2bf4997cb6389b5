"""Explain's words for what has gone wrong: how to go on from a failure, and which outcomes are unknown."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile

from sqlalchemy import Connection, select

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.store.db.statements import unindexed
from noeta_server.store.db.tables import tasks
from noeta_server.store.tasks import retries, unknowns
from noeta_server.store.tasks.records import forks, successors
from noeta_server.store.txn.rows import TaskRow, below

_HAS_UNKNOWN = tasks.c.unknown_outcomes.is_not(None)


def way_on(db: Connection, task: TaskRow) -> tuple[str, str]:
    """For a failed task or turn: a sentence if it cannot be retried, and the command that goes on from it."""
    parent = successors.find(db, task.namespace, task.parent_id) if task.parent_id else None
    with suppress(UnreadableLog):
        if found := retries.obstacle(db, task, parent):
            return f" It cannot be retried: {found.why}.", found.remedy
    return "", f"noeta retry {shlex.quote(task.id)}"


def unknown_outcomes(db: Connection, newest: TaskRow, most: int) -> Iterator[pb.Finding]:
    """A finding for each call that is not resolved, in the task's line or among its descendants."""
    for task in _with_unknown_outcomes(db, newest, most):
        with suppress(UnreadableLog):
            for unknown in unknowns.read_all(db, task):
                if not unknown.resolutions:
                    yield _finding(unknown.call)


def _with_unknown_outcomes(db: Connection, newest: TaskRow, most: int) -> Iterator[TaskRow]:
    first = successors.find(db, newest.namespace, newest.first_id) if newest.first_id else newest
    if first is not None and first.unknown_outcomes:
        yield first
    line = select(tasks).where(
        unindexed(tasks.c.namespace) == newest.namespace, tasks.c.first_id == newest.first_id
    )
    # A retry leaves the descendants of the tasks before it where they were.
    retried = takewhile(lambda task: task.line_id == newest.line_id, forks.history_of(db, newest))
    queries = [line] if newest.first_id else []
    for query in queries + [below(task) for task in islice(retried, most) if task.children]:
        yield from (TaskRow(*row) for row in db.execute(query.where(_HAS_UNKNOWN).limit(most)).all())


def _finding(call: pb.UnknownCall) -> pb.Finding:
    subject = "The step" if call.step else "The call to"
    return pb.Finding(
        task_id=call.task_id,
        kind=pb.FINDING_KIND_UNKNOWN_OUTCOME,
        text=f"{subject} {call.name!r} may or may not have taken effect. Check, and record what you find.",
        remedy=unknowns.remedy_for(call),
        call_id=call.call_id,
        call=call,
    )
