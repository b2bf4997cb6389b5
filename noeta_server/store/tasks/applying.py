"""Applying a task's new events to its row, its inbox, its requests, its parent and its children."""

from collections.abc import Sequence
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES
from noeta_client.contract.text import clip
from noeta_client.contract.usage import add_usage
from noeta_client.errors import InvalidRequest
from noeta_server.kernel.task.events import is_result, is_unknown, is_unknown_step
from noeta_server.kernel.task.usage import DROPPED_REPLY, usage_of
from noeta_server.kernel.task.waits import requests_opened
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.tasks import handoffs, ledgers, outcomes
from noeta_server.store.tasks.delivery import broadcasts, inbox, pending, unsent
from noeta_server.store.tasks.placement import eligibility, lifecycle
from noeta_server.store.tasks.records import pages, snapshots, successors, turns
from noeta_server.store.tasks.tallies import keeping
from noeta_server.store.tasks.tallies.counting import COUNTED
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_SUMMARY_CHARS = 1000
_ENDINGS = (pb.TASK_STATUS_DONE, pb.TASK_STATUS_FAILED, pb.TASK_STATUS_CANCELLED)

# An event that `check` has accepted: its type, the event, and the requests that it opens.
CheckedEvent = tuple[Any, pb.Event, Sequence[pb.PendingRequest]]


def check(task: TaskRow, new: Sequence[pb.Event], *, may_end: bool) -> list[CheckedEvent]:
    """Raise if these events cannot follow the task's log. This changes nothing."""
    checked: list[CheckedEvent] = []
    taken = task.inbox_taken
    for event in new:
        kind = event.WhichOneof("type")
        listed: Sequence[pb.PendingRequest] = ()
        if kind == "input_taken":
            taken = _check_taken(task, event.input_taken, taken)
        elif kind == "waiting" or (
            kind == "extension_recorded" and event.extension_recorded.core.HasField("parked")
        ):
            if event.waiting.HasField("blocked") and event.waiting.on != pb.WAIT_ON_EXTERNAL:
                raise InvalidRequest("Waiting.blocked goes only with WAIT_ON_EXTERNAL")
            listed = _listed_by(task, event)
        elif kind == "task_ended":
            if not may_end or len(checked) + 1 < len(new) or event.task_ended.status not in _ENDINGS:
                raise InvalidRequest("TaskEnded must end the intent, as done, failed or cancelled")
            if event.task_ended.continued_as and event.task_ended.status != pb.TASK_STATUS_DONE:
                raise InvalidRequest("TaskEnded.continued_as goes only with the status done")
        elif kind == "extension_recorded" and event.extension_recorded.core.HasField("handed_off"):
            if not may_end or len(checked) + 1 < len(new):
                raise InvalidRequest("A handed_off record must end the intent")
        elif kind == "task_created":
            raise InvalidRequest("Only the store writes TaskCreated")
        checked.append((kind, event, listed))
    return checked


def _check_taken(task: TaskRow, taken: pb.InputTaken, before: int) -> int:
    through = taken.through
    if not before < through <= task.inbox_seq or [item.seq for item in taken.items] != [
        *range(before + 1, through + 1)
    ]:
        raise InvalidRequest(
            f"InputTaken must take items in order from {before + 1}; the inbox ends at {task.inbox_seq}"
        )
    return through


def _listed_by(task: TaskRow, event: pb.Event) -> list[pb.PendingRequest]:
    try:
        # Followers will read the turn's outcome from this event, so check now that it can be read.
        outcomes.stated_by(task, event)
        return requests_opened(event)
    except (ValueError, TypeError, AttributeError, msgspec.DecodeError) as error:
        raise InvalidRequest(f"detail_json does not fit what the task waits on: {error}") from None


def record(batch: Batch, task: TaskRow, checked: Sequence[CheckedEvent], ahead: int = 0) -> None:
    """These events are not in the log yet, and nor are the `ahead` that come before them."""
    for seq, (kind, event, listed) in enumerate(checked, task.last_seq + ahead + 1):
        if kind == "model_called":
            _note_model(task, event.model_called.model)
        elif kind == "model_replied":
            task.last_usage = _count_usage(task, event)
        elif kind == "tool_finished":
            task.tool_calls += 1
            if is_unknown(event.tool_finished):
                task.unknown_outcomes = (task.unknown_outcomes or 0) + 1
            if task.open_requests:
                pending.close_call(batch, task, event.tool_finished.result.call_id)
        elif kind == "tool_started" and task.open_requests:
            # An `always` answer for one call lets other calls start without answers, so their requests are
            # closed here.
            pending.close_call(batch, task, event.tool_started.call.id)
        elif kind == "input_taken":
            inbox.take(batch, task, event.input_taken.through)
            turns.note_taken(batch, task, seq, event.input_taken)
        elif kind == "waiting" and event.waiting.reply_to:
            turns.note_closed(batch, task, seq, event.waiting)
        elif kind == "extension_recorded":
            _count_usage(task, event)
            if (spent := event.extension_recorded.core.spent).model and spent.purpose != DROPPED_REPLY:
                _note_model(task, spent.model)
            if event.extension_recorded.core.HasField("turn_failed"):
                batch.milestones.append((task, event.extension_recorded.core.turn_failed))
            elif (opened := event.extension_recorded.core.turn_opened).reply_to:
                turns.note_opened(batch, task, seq, opened)
            if is_unknown_step(event.extension_recorded.workflow.step_finished):
                task.unknown_outcomes = (task.unknown_outcomes or 0) + 1
        if kind in COUNTED:
            keeping.count_event(batch, task, kind, event)
        if task.takeovers and is_result(event):
            task.takeovers = 0
        if task.budgets and (billed := ledgers.record(batch, task, event)):
            _charge_successors(batch, task, *billed)
        if listed:
            pending.open_new(batch, task, listed)
            turns.note_request(batch, task)


def _charge_successors(batch: Batch, task: TaskRow, model: str, usage: pb.Usage) -> None:
    """A call may finish after its budget has moved on to a successor, and must still count there."""
    for owner in ledgers.owners(batch, task):
        if owner.ended and (newest := successors.lock_newest(batch, owner.namespace, owner.id)):
            late = pb.BudgetSet(task_id=newest.id, spent=pb.Spending(model=model, usage=usage))
            inbox.deliver(batch, newest, pb.InboxBody(budget_set=late), "")


def _note_model(task: TaskRow, model: str) -> None:
    if (name := model.encode()) != task.sole_model:
        task.sole_model = name if task.sole_model is None else b""


def _count_usage(task: TaskRow, event: pb.Event) -> bytes | None:
    """Add the event's tokens to the task's total, and return them as a Usage."""
    spent = usage_of(event)
    data = spent[1].SerializeToString() if spent else None
    if spent and data:
        total = pb.Usage.FromString(task.usage or b"")
        add_usage(total, spent[1])
        task.usage = total.SerializeToString()
    return data


def settle(batch: Batch, task: TaskRow, last: CheckedEvent, keep_claim: bool = False) -> None:
    """Make the task wait, end or change agent if an append's last event, now in the log, says so."""
    kind, event, _ = last
    if kind == "extension_recorded" and (agent := event.extension_recorded.core.handed_off.agent):
        handoffs.hand_off(batch, task, agent)
    if kind not in ("waiting", "task_ended"):
        return
    outcome = batch.outbox.closings[task.key] = outcomes.stated_by(task, event)
    task.answer = clip(outcome.answer, _SUMMARY_CHARS).encode()
    task.error = clip(outcome.error, _SUMMARY_CHARS).encode()
    if kind == "waiting":
        lifecycle.wait(batch, task, event.waiting, keep_claim)
        if task.cancelled and task.open_requests and not task.blocked:
            # The run is cleaning up, and no longer waits for what it asked before the cancel.
            pending.close_unlisted(batch, task, event.waiting.ids)
    else:
        _end(batch, task, event.task_ended)


def _end(batch: Batch, task: TaskRow, ended: pb.TaskEnded) -> None:
    lifecycle.finish(batch, task, ended.status)
    batch.milestones.append((task, ended))
    task.forced = ended.forced or task.forced
    snapshots.drop(batch, task)
    if task.epoch > 1:  # A refusal ends a claim, so a task that ends under its first has none.
        eligibility.forget_refusals(batch, task)
    if task.open_requests:
        pending.close_call(batch, task, None)
    if task.children:
        cancel_children(batch, task, force=task.forced)
    tell_parent(batch, task, ended)


def _parent_ended(force: bool | None) -> pb.InboxBody:
    return pb.InboxBody(cancel=pb.Cancel(reason="its parent ended", force=bool(force)))


def cancel_children(batch: Batch, parent: TaskRow, *, force: bool | None) -> None:
    if parent.cancel_seq:
        unsent.drop(batch, parent.key, unsent.parent_cancelled(force))
    broadcasts.send(batch, parent, _parent_ended(force))


def cancel_orphan(batch: Batch, child: TaskRow) -> None:
    parent = batch.tasks.get(child.namespace, child.parent_id or "")
    inbox.deliver(batch, child, _parent_ended(parent.forced), "")


def report_key(db: AnyConnection, child: TaskRow) -> str:
    """A line reports its end once, and once more for each time that it is retried."""
    retries = pages.read_created(db, child).retries if child.first_id else 0
    return f"child:{child.line_id}" + (f":{retries}" if retries else "")


def tell_parent(batch: Batch, task: TaskRow, ended: pb.TaskEnded) -> None:
    if task.parent_id is None or ended.continued_as:
        return
    if parent := batch.tasks.find(task.namespace, task.parent_id):
        body = pb.InboxBody(child_ended=_report(task, ended))
        inbox.deliver(batch, parent, body, report_key(batch.db, task))


def _report(task: TaskRow, ended: pb.TaskEnded) -> pb.ChildEnded:
    answer, error = ended.answer, ended.error
    if ended.ByteSize() > ITEM_BYTES:
        # The report must fit in one inbox item of the parent. A character takes at most four bytes.
        answer, error = clip(answer, ITEM_BYTES // 5), clip(error, _SUMMARY_CHARS)
    return pb.ChildEnded(
        child_id=task.line_id,
        last_id=task.id if task.first_id else "",
        status=ended.status,
        answer=answer,
        error=error,
        cleaned_up=bool(ended.failure.cleaned_up),
        last_usage=pb.Usage.FromString(task.last_usage) if task.last_usage else None,
        tool_calls=task.tool_calls,
        output_tokens=pb.Usage.FromString(task.usage or b"").output,
    )
