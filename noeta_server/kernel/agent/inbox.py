"""Folding InputTaken: what each kind of inbox item does to a task."""

from collections.abc import Callable

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_client.content import text_message
from noeta_server.kernel.agent import turns
from noeta_server.kernel.agent.conversation import Utterance
from noeta_server.kernel.agent.state import AgentState, Phase
from noeta_server.kernel.task import fold as task
from noeta_server.kernel.task import scope
from noeta_server.kernel.task.state import Child
from noeta_server.kernel.task.waits import call_id_of


def take(state: AgentState, taken: pb.InputTaken) -> None:
    state.input_seq = state.seq
    before = state.config
    for kind, item in task.take(state, taken):
        if handler := _HANDLERS.get(kind):
            handler(state, item)
    config = state.config
    if config is not before and (before.model, before.output_schema_json) != (
        config.model,
        config.output_schema_json,
    ):
        state.history.conversation.changed_from(0)
    turns.deliver(state)


def _message(state: AgentState, item: pb.InboxItem) -> None:
    say = item.body.message
    state.history.take_note_of(say.message.content[:])
    wanted = scope.of_message(item, state.own_scope)
    asked = item.seq if say.own_turn else 0
    entry = Utterance(say.message, state.seq, wanted, asked, say.message_id)
    turns.receive(state, entry, now=say.when == pb.WHEN_NOW)


def _cancel(state: AgentState, item: pb.InboxItem) -> None:
    cancel = item.body.cancel
    # The turn that it names may have closed since it was posted.
    if cancel.turn_only and cancel.message_id in ("", state.message_id):
        _stop(state)


def _withdraw(state: AgentState, item: pb.InboxItem) -> None:
    seq = item.body.withdraw.inbox_seq
    if state.reply_to == seq:
        _stop(state)
    else:
        state.queued = [entry for entry in state.queued if entry.asked != seq]


def _stop(state: AgentState) -> None:
    if state.turn.phase is Phase.OPEN:
        if not state.turn.model_calls:
            turns.deliver(state)  # Or the message that opened this turn would open the next.
        state.turn.stopping = True


def _answer(state: AgentState, item: pb.InboxItem) -> None:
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


def _child_ended(state: AgentState, item: pb.InboxItem) -> None:
    ended = item.body.child_ended
    child = state.children.get(ended.child_id)
    if child is None:
        return
    if child.background:
        report(state, child, ended)
    call = state.history.calls.get(child.call_id)
    if call is None or call.finished is not None:
        del state.children[ended.child_id]
    else:
        child.ended = ended


def report(state: AgentState, child: Child, ended: pb.ChildEnded) -> None:
    """Tell the model how a background child ended."""
    status = status_word(ended.status)
    text = f"Background task {ended.child_id} ended ({status}):\n{ended.answer or ended.error}"
    turns.receive(state, Utterance(text_message(text, pb.ORIGIN_AGENT), scope=child.scope), now=True)


def _child_retried(state: AgentState, item: pb.InboxItem) -> None:
    """A call that is still open waits for the child again. Otherwise it reports as a background child."""
    state.children.setdefault(item.body.child_retried.child_id, Child("", background=True)).ended = None


def _retry(state: AgentState, item: pb.InboxItem) -> None:
    """It does nothing if another retry or a message has already opened a turn."""
    if state.turn.phase is Phase.IDLE and state.closed.failure:
        turns.reopen(state, state.closed.failure)


def _timer(state: AgentState, item: pb.InboxItem) -> None:
    fired = item.body.timer
    timer = state.timers.get(fired.name)
    if timer is not None and fired.set_at_seq in (0, timer.seq):
        del state.timers[fired.name]
        if timer.text:
            message = text_message(timer.text, pb.ORIGIN_SYSTEM)
            turns.receive(state, Utterance(message, scope=timer.scope), now=False)


# The other kinds only wake the task, or are for plugins to fold.
_HANDLERS: dict[str, Callable[[AgentState, pb.InboxItem], None]] = {
    "message": _message,
    "cancel": _cancel,
    "withdraw": _withdraw,
    "answer": _answer,
    "child_ended": _child_ended,
    "child_retried": _child_retried,
    "retry": _retry,
    "timer": _timer,
}
