"""A runner's appends: checking its claim, recognising repeats, and deciding whether an intent may commit.

An entry has results, which record what has happened, and an intent, which says what the runner will do next.
The results are always written, but the intent may be withheld.
"""

from collections.abc import Sequence

from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_client.contract.keys import successor_id
from noeta_client.errors import ClaimLost, InvalidRequest, NoetaError, SeqConflict, TaskLive
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import events
from noeta_server.store.tasks import applying, blocks, budgets, creation, handoffs
from noeta_server.store.tasks.delivery import inbox, stops
from noeta_server.store.tasks.limits.calls import CallGate
from noeta_server.store.tasks.placement import eligibility, lifecycle, versions
from noeta_server.store.tasks.records import logs, secrets, successors, transitions
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_EARLIER = Statement(
    select(events.c.last_seq, events.c.withheld)
    .where(events.c.task_key == arg(0), events.c.last_seq > arg(1), events.c.last_seq <= arg(2))
    .where(events.c.epoch == arg(3), events.c.entry == arg(4))
    .order_by(events.c.last_seq.desc())
    .limit(1)
)


def append(batch: Batch, namespace: str, entries: Sequence[pb.AppendEntry]) -> pb.AppendResponse:
    response, allowance = pb.AppendResponse(now=batch.now), inbox.Allowance()
    add, gate, limited = response.results.add, CallGate(batch, namespace), batch.settings.limited
    for entry in entries:
        try:
            task = batch.tasks.get(namespace, entry.task_id)
            epoch = entry.epoch
            if task.epoch == epoch and task.runner_id is not None and entry.number > task.entry:
                _commit(
                    batch, task, entry, gate if namespace in limited or entry.HasField("limits") else None
                )
                last_seq, withheld = task.last_seq, task.withheld
            else:
                last_seq, withheld = _first_result(batch, task, entry)
        except NoetaError as refusal:
            add(failure=refusal.failure())
            continue
        held = task.epoch == epoch and task.runner_id is not None
        result = add(last_seq=last_seq, held=held)
        if withheld:
            result.MergeFromString(withheld)
        if held and task.inbox_seq > task.inbox_taken:
            allowance.fill(batch.db, task, result.unread)
    gate.close()
    return response


def _first_result(batch: Batch, task: TaskRow, entry: pb.AppendEntry) -> tuple[int, bytes | None]:
    """Return the result that a resent entry got the first time, or raise if the entry is not a repeat."""
    after, epoch = entry.after_seq, entry.epoch
    furthest = after + len(entry.results) + len(entry.intent)
    if row := _EARLIER.first(batch.db, task.key, after, furthest, epoch, entry.number):
        return row[0], row[1]
    if (task.epoch, task.entry, task.last_seq) == (epoch, entry.number, after) and (
        furthest == after or (task.withheld and not entry.results)
    ):
        return after, task.withheld
    if task.epoch != epoch or task.runner_id is None:
        raise ClaimLost(f"The claim of task {task.id} with epoch {epoch} is no longer held")
    raise SeqConflict(f"Entry {entry.number} of task {task.id} is not new, and is not a repeat")


def _commit(batch: Batch, task: TaskRow, entry: pb.AppendEntry, gate: CallGate | None) -> None:
    if entry.after_seq != task.last_seq:
        raise SeqConflict(f"The log of task {task.id} is at seq {task.last_seq}, not {entry.after_seq}")
    new, intent, children = entry.results[:], entry.intent[:], entry.children
    checked = applying.check(task, new + intent, may_end=bool(intent))
    posts = [(_target(batch, task, post), post) for post in entry.posts] if entry.posts else ()
    if children:
        creation.check_child_ids(batch, task.namespace, children)
    last_kind = checked[-1][0] if intent else None
    successor = _plan_successor(batch, task, entry, intent[-1]) if last_kind == "task_ended" else None

    # Nothing may be refused after this point, because the batch is about to be changed.
    applying.record(batch, task, checked[: len(new)])
    for target, post in posts:
        inbox.deliver(batch, target, post.body, post.dedupe_key)
    if task.parent_id is not None:
        stops.catch_up(batch, task)
    withheld = (
        _withheld_by_inbox(batch, task, intent) if intent and task.inbox_seq > task.inbox_taken else None
    )
    if task.cancel_seq and entry.side_call and (task.cancelled or task.cancel_seq > task.inbox_taken):
        withheld = pb.AppendResult(withheld=pb.WITHHELD_CANCEL)
    if task.budgets and withheld is None:
        withheld = budgets.why_withheld(batch, task, entry)
    if children and withheld is None:
        withheld = _spawn(batch, task, entry)
    if last_kind == "extension_recorded" and withheld is None:
        agent = intent[-1].extension_recorded.core.handed_off.agent
        withheld = handoffs.why_withheld(batch, task, agent) if agent else None
    if gate:
        gate.settle(task, entry)
        # This comes last, so that room is reserved only for a call that starts.
        withheld = withheld or gate.why_withheld(task, entry, intent)
    closing = None
    if intent and withheld is None:
        applying.record(batch, task, checked[len(new) :], len(new))
        new += intent
        closing = checked[-1]
    task.entry, task.withheld = entry.number, withheld.SerializeToString() if withheld else None
    if new:
        logs.write(batch, task, new, task.entry, task.withheld)
        if task.refused_at is not None:
            task.refused_at = None
            eligibility.forget_refusals(batch, task)
        versions.note_append(batch, task, new)
        if task.status != pb.TASK_STATUS_RUNNING:
            lifecycle.resume(task)
    if withheld is None:
        if entry.side_call:
            transitions.note(batch, task, pb.TRANSITION_KIND_SIDE_CALL, entry.side_call)
    elif withheld.withheld == pb.WITHHELD_LIMIT:
        transitions.note_in_line(batch, task, withheld.detail)
    if closing is not None:
        applying.settle(batch, task, closing, entry.keep_claim)
        if task.block_cause is not None:
            blocks.pass_on(batch, task)
        if successor is not None:
            _continue(batch, task, successor, entry.successor.inbox)
            if successor.has_secrets:
                secrets.pass_on(
                    batch, (task.namespace, task.id), entry.successor.secrets_seq, [successor_id(task.id)]
                )
    if gate:
        gate.after_entry(task, entry)


def _plan_successor(
    batch: Batch, task: TaskRow, entry: pb.AppendEntry, last: pb.Event
) -> pb.TaskCreated | None:
    if not last.task_ended.continued_as:
        return None
    if last.task_ended.continued_as != (wanted := successor_id(task.id)) or not entry.HasField("successor"):
        raise InvalidRequest(f"TaskEnded.continued_as must be {wanted}, and the entry must have `successor`")
    if any(child.task_id == wanted for child in entry.children):
        raise InvalidRequest(f"children.task_id may not be {wanted}, which is the successor's id")
    created = creation.plan_successor(batch, task, entry.successor.inbox)
    created.context_json = entry.successor.context_json
    created.has_secrets = entry.successor.HasField("secrets_seq")
    return created


def _continue(batch: Batch, task: TaskRow, created: pb.TaskCreated, items: Sequence[pb.InboxBody]) -> None:
    """Continuing is no way out of a cancel, nor of one that the parent's end has yet to deliver."""
    successor = creation.create_successor(batch, task, created, items)
    if task.cancelled:
        cancel = pb.Cancel(reason="the run was cancelled before it continued", force=bool(task.forced))
        inbox.deliver(batch, successor, pb.InboxBody(cancel=cancel), "")
    elif task.parent_id and (parent := batch.tasks.find(task.namespace, task.parent_id)) and parent.ended:
        applying.cancel_orphan(batch, successor)


def _target(batch: Batch, task: TaskRow, post: pb.NewPost) -> TaskRow | None:
    target = batch.tasks.find(task.namespace, post.task_id)
    if target is not None and target.tree_id != task.tree_id:
        raise InvalidRequest(f"posts.task_id names {post.task_id}, which is not in the tree of {task.id}")
    # The successor of a root has a tree of its own, which the tasks of this one cannot post to.
    if target is not None and target.ended and target.parent_id:
        return successors.lock_newest(batch, task.namespace, target.id)
    return target


def _withheld_by_inbox(batch: Batch, task: TaskRow, intent: Sequence[pb.Event]) -> pb.AppendResult | None:
    """Return why the task's unread items withhold an intent, if they do."""
    last = intent[-1]
    ending = last.task_ended.status
    if ending in (pb.TASK_STATUS_FAILED, pb.TASK_STATUS_CANCELLED):
        return None
    if last.waiting.HasField("blocked") and not inbox.has_unread_task_cancel(batch, task):
        return None
    if task.cancel_seq > task.inbox_taken:
        return pb.AppendResult(withheld=pb.WITHHELD_CANCEL)
    starting = {event.tool_started.call.id for event in intent if event.HasField("tool_started")}
    # After an `always`, a call may start with its request still open, so it could overtake an answer.
    # Nor may anything start for a message that has been withdrawn.
    if (starting or last.HasField("model_called")) and inbox.would_overtake(batch, task, starting):
        return pb.AppendResult(withheld=pb.WITHHELD_UNREAD)
    return pb.AppendResult(withheld=pb.WITHHELD_UNREAD) if ending == pb.TASK_STATUS_DONE else None


def _spawn(batch: Batch, task: TaskRow, entry: pb.AppendEntry) -> pb.AppendResult | None:
    if stops.must_wait_to_spawn(batch, task):
        return pb.AppendResult(withheld=pb.WITHHELD_UNREAD)
    try:
        planned = creation.plan_children(batch, task, entry.children, len(entry.results))
    except NoetaError as refusal:
        if isinstance(refusal, TaskLive) and task.unread:
            # A person has just retried the child, and the runner has yet to read of it.
            return pb.AppendResult(withheld=pb.WITHHELD_UNREAD)
        return pb.AppendResult(withheld=pb.WITHHELD_CHILD_REFUSED, detail=str(refusal))
    creation.create_children(batch, task, planned)
    return None
