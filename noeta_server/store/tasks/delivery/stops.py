"""Making a stop take effect at once on every descendant, though its cancels are delivered in parts.

A task that is to stop either has a cancel in its inbox, or has an ancestor with a cancel in `broadcasts`. The
first withholds its intents. The second is turned into the first whenever the task appends.
"""

from collections.abc import Iterator
from itertools import pairwise

from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_server.kernel.agent.endings import TURN_STOPPED, abandon
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import events
from noeta_server.store.tasks.delivery import broadcasts, inbox, unsent
from noeta_server.store.tasks.records import pages, successors
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_BEFORE = Statement(
    select(events.c.last_seq, events.c.format, events.c.payload)
    .where(events.c.task_key == arg(0), events.c.last_seq < arg(1))
    .order_by(events.c.last_seq.desc())
    .limit(16)
)


def catch_up(batch: Batch, task: TaskRow) -> None:
    """Deliver now, down the task's lineage, any cancel that is on its way to it from an ancestor."""
    if task.forced or not unsent.any_kept(batch):
        return
    namespace, ancestors = task.namespace, task.ancestors()
    if not unsent.cancels_from(batch, namespace, ancestors):
        return
    for parent_id, child_id in pairwise([*ancestors, task.id]):
        for body in unsent.cancels_from(batch, namespace, [parent_id]):
            broadcasts.cancel_once(batch, batch.tasks.find(namespace, child_id), body)


def pass_on(batch: Batch, task: TaskRow, cancel: pb.Cancel) -> None:
    """Start on the children of a task that has just been posted a cancel, without waiting for its runner."""
    if unsent.cancels_from(batch, task.namespace, [task.id]):
        broadcasts.send_part(batch, task)
    elif cancel.turn_only:
        for child_id in list(_foreground_children(batch, task)):
            post = abandon(child_id, TURN_STOPPED)
            child = successors.lock_newest(batch, task.namespace, child_id)
            inbox.deliver(batch, child, post.body, post.dedupe_key)


def must_wait_to_spawn(batch: Batch, task: TaskRow) -> bool:
    """A cancel that is still on its way to a run's children would also reach those that clean up after it.

    Each call delivers one more part, so a runner that tries again does not wait for the janitor.
    """
    if not (task.cancel_seq and unsent.cancels_from(batch, task.namespace, [task.id])):
        return False
    broadcasts.send_part(batch, task)
    return bool(unsent.cancels_from(batch, task.namespace, [task.id]))


def _foreground_children(batch: Batch, task: TaskRow) -> Iterator[str]:
    """Read the log backwards as far as the start of the open turn."""
    before = task.last_seq + 1
    while rows := _BEFORE.rows(batch.db, task.key, before):
        before = rows[-1][0]
        page = pages.decode(task, [(version, payload) for _, version, payload in reversed(rows)])
        for recorded in reversed(page.events):
            if recorded.event.waiting.on == pb.WAIT_ON_INPUT:
                return
            spawned = recorded.event.extension_recorded.core.spawned
            yield from (child.id for child in spawned.children if not child.background)
