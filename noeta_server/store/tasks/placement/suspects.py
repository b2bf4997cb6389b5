"""Finding the task that kills its runners, by counting the claims that each task loses.

A crash takes many innocent tasks with it. So a suspect is first only kept apart from healthy tasks, and then
given a process to itself. It is blocked only if it goes on losing claims there. Any new result resets its
count.
"""

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.store.tasks.records import pages
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

# Each threshold is a number of claims lost with no new result.
SUSPECT = 2
ALONE = 4
# Some crashes, such as a container running out of memory, take a runner's other processes too.
ONE_FOR_EACH_RUNNER = 5
FATAL = 7

# Most tasks spend most of their time waiting for a model, so a crash there says little about the task.
_EXCUSED_MODEL_ATTEMPTS = 5


def count_lost_claim(batch: Batch, task: TaskRow, at_least: int = 0) -> None:
    """Count a lost claim against a task. Call this before the task is granted again or made ready."""
    if at_least or not _was_waiting_for_a_model(batch, task):
        task.takeovers = max(task.takeovers + 1, at_least)
    if task.takeovers >= FATAL - 1:
        task.review_at = batch.now


def give_fresh_start(task: TaskRow) -> None:
    """Let a task that reached the limit be claimed again, in a process of its own."""
    if task.takeovers >= FATAL:
        task.takeovers = ALONE


def losses(task: TaskRow) -> int:
    """The most claims that the task will have lost once it is claimed again."""
    return task.takeovers + (task.runner_id is not None)


def isolation(task: TaskRow) -> pb.Isolation.ValueType:
    if task.takeovers < SUSPECT:
        return pb.ISOLATION_UNSPECIFIED
    return pb.ISOLATION_GROUP if task.takeovers < ALONE else pb.ISOLATION_ALONE


def _was_waiting_for_a_model(batch: Batch, task: TaskRow) -> bool:
    # A claim that appended nothing was lost while the runner loaded the task or ran its hooks.
    if not task.entry:
        return False
    try:
        last = pages.read_events(batch.db, task, task.last_seq - 1).events[0].event
    except UnreadableLog:
        return False
    retried = last.extension_recorded.core.retry.attempt
    return 0 < (last.model_called.attempt or retried) <= _EXCUSED_MODEL_ATTEMPTS
