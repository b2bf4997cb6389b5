"""Folding InputTaken: what each kind of inbox item does to a task."""

from collections.abc import Callable

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_client.content import text_message
from noeta_server.kernel.agent import turns
from noeta_server.kernel.agent.conversation import Entry
from noeta_server.kernel.agent.state import DamagedLog, NewerLog, Phase, TaskState
from noeta_server.kernel.task.config import apply_signal
from noeta_server.kernel.task.waits import call_id_of


def take(state: TaskState, taken: pb.InputTaken) -> None:
    state.input_seq = state.seq
    for item in taken.items:
        if item.seq <= state.inbox_through:
            raise DamagedLog(f"inbox item {item.seq} is taken twice")
        state.inbox_through = item.seq
        handler = _HANDLERS.get(item.body.WhichOneof("kind") or "")
        if handler is None:
            raise NewerLog(f"inbox item {item.seq} is of an unknown kind")
        handler(state, item)
    state.inbox_through = taken.through
    turns.deliver(state)


def _message(state: TaskState, item: pb.InboxItem) -> None:
    say = item.body.message
    state.history.take_note_of(say.message.content[:])
    turns.receive(state, Entry(say.message, state.seq), now=say.when == pb.WHEN_NOW)


def _cancel(state: TaskState, item: pb.InboxItem) -> None:
    if not item.body.cancel.turn_only:
        state.cancel = item.body.cancel
    elif state.turn.phase is Phase.OPEN:
        if not state.turn.model_calls:
            turns.deliver(state)  # Or the message that opened this turn would open the next.
        state.turn.stopping = True


def _answer(state: TaskState, item: pb.InboxItem) -> None:
    answer = item.body.answer
    call = state.history.calls.get(call_id_of(answer.request_id))
    if call is None or call.finished is not None:
        return
    if call.parked is not None and answer.request_id in call.parked.keys:
        call.answer = answer
    for approval in call.approvals:
        if approval.request_id == answer.request_id:
            approval.item = item
            if answer.always and answer.decision == pb.DECISION_ALLOW:
                state.always.add(call.use.name)


def _child_ended(state: TaskState, item: pb.InboxItem) -> None:
    ended = item.body.child_ended
    child = state.children.get(ended.child_id)
    if child is None:
        return
    if child.background:
        status = status_word(ended.status)
        report = f"Background task {ended.child_id} ended ({status}):\n{ended.answer or ended.error}"
        turns.receive(state, Entry(text_message(report, pb.ORIGIN_AGENT)), now=True)
    call = state.history.calls.get(child.call_id)
    if call is None or call.finished is not None:
        del state.children[ended.child_id]
    else:
        child.ended = ended


def _timer(state: TaskState, item: pb.InboxItem) -> None:
    fired = item.body.timer
    timer = state.timers.get(fired.name)
    if timer is not None and fired.set_at_seq in (0, timer.seq):
        del state.timers[fired.name]
        if timer.text:
            turns.receive(state, Entry(text_message(timer.text, pb.ORIGIN_SYSTEM)), now=False)


def _external(state: TaskState, item: pb.InboxItem) -> None:
    if item.body.external.name != "config":
        return
    before = state.config
    state.config = apply_signal(before, item.body.external.data_json)
    if (before.model, before.output_schema_json) != (state.config.model, state.config.output_schema_json):
        state.history.conversation.changed_from(0)


_HANDLERS: dict[str, Callable[[TaskState, pb.InboxItem], None]] = {
    "message": _message,
    "cancel": _cancel,
    "answer": _answer,
    "child_ended": _child_ended,
    "timer": _timer,
    "external": _external,
    # The store keeps the caps; the item only wakes the task.
    "budget_set": lambda state, item: None,
    "resume": lambda state, item: None,
}
