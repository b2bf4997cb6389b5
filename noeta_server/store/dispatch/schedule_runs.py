"""A schedule's last few firings, and what has come of them.

A schedule keeps only their times and tasks. Outcomes are read from the tasks, so ending one costs no more.
"""

from itertools import starmap

from sqlalchemy import Connection

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.store.tasks.records import successors
from noeta_server.store.txn.rows import TaskRow, select_tasks

_KEPT = 10
_ERROR_CHARS = 200
# The most that outcomes add to a schedule's size.
MOST_BYTES = _KEPT * 1024


def note_firing(schedule: pb.Schedule) -> None:
    """Put the schedule's last firing at the head of its runs."""
    error = clip(schedule.last_error, _ERROR_CHARS)
    run = pb.ScheduleRun(at=schedule.last_at, task_id=schedule.last_task_id, error=error)
    schedule.recent_runs.insert(0, run)
    del schedule.recent_runs[_KEPT:]


def add_outcomes(db: Connection, namespace: str, schedule: pb.Schedule) -> None:
    if schedule.HasField("last_at") and not schedule.recent_runs:
        # It last fired under a release that kept only one firing.
        note_firing(schedule)
    runs = {run.task_id: run for run in schedule.recent_runs if run.task_id}
    for first in list(starmap(TaskRow, select_tasks(db, namespace, runs))):
        task, run = first, runs[first.id]
        if successors.next_id(db, namespace, first.id, first):
            task = successors.find_newest(db, namespace, first.id) or first
        run.MergeFrom(pb.ScheduleRun(task_id=task.id, status=task.status, blocked=bool(task.blocked)))
        run.error = clip((task.error or b"").decode(), _ERROR_CHARS)
