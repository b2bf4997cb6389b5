"""Moves of a task's row between ready, claimed, waiting and blocked."""

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.kernel.task.waits import budget_message
from noeta_server.store.db.tables import HELD_BACK
from noeta_server.store.tasks.placement import queueing, suspects
from noeta_server.store.tasks.records import transitions
from noeta_server.store.tasks.tallies import keeping
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow
from noeta_server.telemetry import metrics
from noeta_server.telemetry.readings import Grant

_KEPT_CHARS = 1000


def make_ready(batch: Batch, task: TaskRow) -> None:
    _stop_waiting(task, pb.TASK_STATUS_READY)
    _drop_claim(batch, task)
    task.ready_at = batch.now
    transitions.note(batch, task, pb.TRANSITION_KIND_READY)
    queueing.give_place(batch, task)
    batch.outbox.readied = True


def join_queue(batch: Batch, task: TaskRow) -> None:
    """Give a place to an unclaimed task that is due and has none, such as one whose timer has come."""
    task.ready_at = task.claimable_at
    _stop_waiting(task, pb.TASK_STATUS_READY)
    queueing.give_place(batch, task)


def hold_back(batch: Batch, task: TaskRow) -> None:
    """Keep a task from runners until a limit has room. It stays ready, so its log has no wait."""
    _stop_waiting(task, pb.TASK_STATUS_READY)
    _drop_claim(batch, task)
    task.ready_at = HELD_BACK
    transitions.note_in_line(batch, task)


def resume(task: TaskRow) -> None:
    """Mark a claimed task as running, because its runner has work to do."""
    _stop_waiting(task, pb.TASK_STATUS_RUNNING)


def _stop_waiting(task: TaskRow, status: pb.TaskStatus.ValueType) -> None:
    task.status, task.waiting_on, task.wake_at = status, pb.WAIT_ON_UNSPECIFIED, None
    task.place, task.passes = 0, None
    forget_why_waiting(task)


def forget_why_waiting(task: TaskRow) -> None:
    task.stalled = task.block_cause = task.block_version = task.block_message = None


def block(batch: Batch, task: TaskRow, blocked: pb.Blocked) -> None:
    """Park a task with no claim and no timer. Its unread items stay unread until `unblock`."""
    task.status, task.waiting_on = pb.TASK_STATUS_WAITING, pb.WAIT_ON_EXTERNAL
    _drop_claim(batch, task)
    task.ready_at = task.wake_at = task.passes = None
    task.place = 0
    task.block_cause, task.block_version = blocked.cause, clip(blocked.version, _KEPT_CHARS).encode()
    task.block_message = clip(blocked.message, _KEPT_CHARS).encode()
    task.blocked_by, task.lane = task.blocked_by or "", ""
    batch.milestones.append((task, blocked))


def unblock(batch: Batch, task: TaskRow) -> None:
    """Make a blocked task ready, even for the versions that blocked it. Any other task is left as it is."""
    if task.blocked:
        task.blocked_by = task.once_blocked_by = None
        make_ready(batch, task)


def wake(batch: Batch, task: TaskRow) -> None:
    """React to a new inbox item: tell the task's runner, or make the task ready if it has none and is
    waiting.
    """
    if task.runner_id is not None:
        resume(task)
        batch.outbox.posted[task.key] = task
    elif (task.status == pb.TASK_STATUS_WAITING and not task.blocked) or task.ready_at == HELD_BACK:
        make_ready(batch, task)
    elif task.place and task.cancel_seq == task.inbox_seq:
        # A cancel must not wait for the turn that the task had.
        queueing.move_up(batch, task)


def wait(batch: Batch, task: TaskRow, waiting: pb.Waiting, keep_claim: bool) -> None:
    if waiting.HasField("blocked"):
        block(batch, task, waiting.blocked)
        return
    task.status, task.waiting_on = pb.TASK_STATUS_WAITING, waiting.on
    task.ready_at, task.place = None, 0
    task.wake_at = waiting.until if waiting.HasField("until") else None
    if task.budgets:
        task.stalled = budget_message(waiting).encode() or None
    if not keep_claim:
        _drop_claim(batch, task)
    if task.unread:
        wake(batch, task)


def finish(batch: Batch, task: TaskRow, status: pb.TaskStatus.ValueType) -> None:
    _stop_waiting(task, status)
    _drop_claim(batch, task)
    task.ready_at = task.review_at = task.blocked_by = task.once_blocked_by = None
    task.lane = ""


def grant(batch: Batch, task: TaskRow, runner_id: str, claim_number: int) -> None:
    waited_s = batch.now - (task.claimable_at or batch.now)
    keeping.count_claim(batch, task, waited_s)
    if metrics.meters:
        batch.outbox.grants.append(Grant(task.queue, waited_s, task.runner_id is not None))
    if task.runner_id is not None:
        count_loss(batch, task)
    transitions.note(batch, task, pb.TRANSITION_KIND_CLAIMED)
    resume(task)
    task.runner_id, task.claim_number, task.ready_at = runner_id, claim_number, None
    renew_lease(batch, task)
    task.epoch += 1
    task.entry, task.withheld = 0, None


def is_leased(batch: Batch, task: TaskRow) -> bool:
    """Whether a runner holds the task, and it may not be taken from that runner."""
    return task.runner_id is not None and (batch.takeovers_paused or not task.lease_expired(batch.now))


def renew_lease(batch: Batch, task: TaskRow) -> None:
    task.lease_until = batch.now + batch.settings.lease_s


def _drop_claim(batch: Batch, task: TaskRow) -> None:
    keeping.close(batch, task)
    task.runner_id = task.lease_until = None


def void_claim(batch: Batch, task: TaskRow) -> None:
    """Take back the claim of a runner that has died, or has dropped the task without releasing it."""
    count_loss(batch, task)
    make_ready(batch, task)


def count_loss(batch: Batch, task: TaskRow) -> None:
    """Call this before a claim is taken from a runner that has gone silent."""
    suspects.count_lost_claim(batch, task)
    transitions.note_loss(batch, task)
