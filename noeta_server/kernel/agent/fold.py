"""From an agent's events to its state. Live runs, recovery and forks all go through `apply`."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

from noeta_client import v1 as pb
from noeta_server.kernel.agent import inbox, journal_fold, records, repairs, turns
from noeta_server.kernel.agent.conversation import Utterance
from noeta_server.kernel.agent.replies import EMPTY_REPLY
from noeta_server.kernel.agent.state import AgentState, Phase, ToolCall
from noeta_server.kernel.task import fold as task
from noeta_server.kernel.task.effects import Progress
from noeta_server.kernel.task.scope import for_retry
from noeta_server.kernel.task.state import DamagedLog, TaskState
from noeta_server.kernel.task.waits import approvals_in, budget_message, call_id_of


def fold(task_id: str, log: Iterable[pb.Recorded]) -> AgentState:
    """Fold a log. A fork's is given after those of its sources, oldest first."""
    state = AgentState(task_id)
    for recorded in log:
        task.check_seq(state, recorded)
        apply(state, recorded.event)
    return state


def apply(state: AgentState, event: pb.Event) -> None:
    """Fold the next event into `state`, in place and at a cost that does not grow with the log."""
    kind = task.next_event(state, event)
    _HANDLERS[kind](state, getattr(event, kind))


def _created(state: AgentState, created: pb.TaskCreated) -> None:
    source = copy(state) if state.seq > 1 else None
    task.create(state, created)
    if source is not None:
        _fork(state, source)


def _fork(state: AgentState, source: AgentState) -> None:
    """Keep only the history. A turn that the source did not complete goes on."""
    history, created = source.history, state.created
    last = source.closed if source.turn.phase is Phase.IDLE else source.turn
    if source.config.model != state.config.model:
        history.conversation.changed_from(0)
    retried = created.HasField("retried_at")
    overtaken = (source.cancel is not None or retried) and last.phase is Phase.FINISHED
    shared = {name: getattr(state, name) for name in TaskState.__struct_fields__}
    task.reset(state, AgentState(**shared, history=history))
    history.conversation.inherit()
    if history.journal is not None:
        history.journal.running = False
    for call in history.calls.values():
        call.inherited = True
    if history.calls or (history.conversation.messages and (last.phase is Phase.OPEN or last.failure)):
        state.turn.phase = Phase.OPEN
    elif overtaken and (created.parent_id or retried):
        # A cancel came just ahead of its answer, which a new attempt need not pay for again.
        state.turn = last
    if retried:
        _keep_for_retry(state, source, last.failure)


def _keep_for_retry(state: AgentState, source: AgentState, failure: str) -> None:
    """A retry is the same task going on, so it keeps what was said to it and what it was allowed."""
    state.always = source.always
    if failure and state.turn.phase is Phase.OPEN:
        turns.reopen(state, failure)
    for entry in source.steering:
        turns.receive(state, Utterance(entry.message, scope=for_retry(entry.scope)), now=True)
    if state.turn.phase is Phase.OPEN:
        state.queued += [Utterance(entry.message, scope=for_retry(entry.scope)) for entry in source.queued]
    else:
        for entry in source.queued:
            turns.receive(state, Utterance(entry.message, scope=for_retry(entry.scope)), now=False)
    for child_id, child in source.children.items():
        if child.background and child.ended is None:
            error, child.scope = "it was stopped when this task ended", for_retry(child.scope)
            inbox.report(
                state, child, pb.ChildEnded(child_id=child_id, status=pb.TASK_STATUS_CANCELLED, error=error)
            )
    turns.deliver(state)


def _model_called(state: AgentState, called: pb.ModelCalled) -> None:
    turn = state.turn
    if not turn.model_call.starts:
        turn.model_calls += 1
    turn.model_call.note_start()
    turn.called = called.model


def _model_replied(state: AgentState, replied: pb.ModelReplied) -> None:
    history, turn, response = state.history, state.turn, replied.response
    if history.journal is not None:
        journal_fold.replied(state, response)
        return
    message, conversation, calls = response.message, history.conversation, history.calls
    if calls:
        raise DamagedLog(f"event {state.seq} is a reply while calls are open")
    if turn.repairs:
        repairs.keep(state)
    history.replied_by, history.refused = turn.called, False
    conversation.append(message, state.seq)
    conversation.measured = len(conversation.messages)
    history.replies += 1
    history.last_usage = response.usage
    turn.model_call, turn.overflows = Progress(), 0
    blocks = message.content[:]
    for block in blocks:
        if block.HasField("tool_use"):
            use = block.tool_use
            call = ToolCall(use.id, use)
            calls[call.id] = call
            history.call_ids.add(call.id)
    if calls and turn.continues:
        # Only the output limit and empty replies get a fresh allowance; a plugin's count is for the turn.
        turn.continues.pop("", None)
        turn.continues.pop(EMPTY_REPLY, None)
    if not calls:
        text = "".join([block.text for block in blocks])
        turns.finish(state, answer=turn.answer + text if turn.joining else text)
    turn.joining = False


def _open_call(state: AgentState, call_id: str) -> ToolCall:
    call = state.history.calls.get(call_id)
    if call is None or call.finished is not None:
        raise DamagedLog(f"event {state.seq} is about call {call_id!r}, which is not open")
    return call


def _tool_started(state: AgentState, started: pb.ToolStarted) -> None:
    use = started.call
    call = _open_call(state, use.id)
    call.use = use
    call.note_start()
    if state.history.journal is not None:
        journal_fold.started(state.history.journal, use)


def _tool_finished(state: AgentState, finished: pb.ToolFinished) -> None:
    history, result = state.history, finished.result
    if not history.replies and state.created.history_from and history.journal is None:
        return  # A fork, folded without its source, closing a call that it inherited.
    call = _open_call(state, result.call_id)
    if history.journal is not None:
        journal_fold.finished(state, history.journal, call, result)
        return
    call.finished = finished
    history.take_note_of(result.content[:])
    if state.children:
        state.children = {
            id: child for id, child in state.children.items() if child.call_id != call.id or not child.ended
        }
    results = [each.finished for each in history.calls.values() if each.finished is not None]
    if len(results) == len(history.calls):
        _land(state, results, inherited=call.inherited)


def _land(state: AgentState, results: list[pb.ToolFinished], *, inherited: bool) -> None:
    """All of a reply's results join the conversation together, in call order."""
    history = state.history
    message = pb.Message(role=pb.ROLE_USER)
    content = message.content
    for finished in results:
        content.add().tool_result.CopyFrom(finished.result)
    declined = []
    for call in history.calls.values():
        if not call.approvals:
            continue
        if call.starts and call.edit:
            content.add(text=call.edit_note())
        elif not call.starts and any(each.item is not None and each.declined for each in call.approvals):
            declined.append(call.use.name)
    ending = None
    for finished in results:
        if finished.note:
            content.add(text=finished.note)
        if finished.HasField("end_turn") and not ending:
            ending = finished.end_turn
    history.conversation.append(message, state.seq)
    history.calls = {}
    if history.held:
        for entry in history.held:
            turns.add_message(state, entry)
        history.held = []
    if ending is None or inherited or state.turn.stopping:
        turns.deliver(state)
    else:
        turns.finish(state, answer=ending)
        state.turn.declined = [] if ending else declined


def _compacted(state: AgentState, compacted: pb.Compacted) -> None:
    state.history.conversation.compact(compacted, state.seq)


def _waiting(state: AgentState, waiting: pb.Waiting) -> None:
    task.wait(state, waiting)
    # A finished turn stays open to its hooks while it waits for mended code, a budget or a model.
    held_up = state.blocked or waiting.on == pb.WAIT_ON_TIMER or budget_message(waiting)
    if state.turn.phase is Phase.FINISHED and not held_up:
        turns.close(state)
    for approval in approvals_in(waiting):
        call = state.history.calls.get(call_id_of(approval.request_id))
        if call is not None and all(known.request_id != approval.request_id for known in call.approvals):
            call.approvals.append(approval)


_HANDLERS: dict[str, Callable[[AgentState, Any], None]] = {
    "task_created": _created,
    "input_taken": inbox.take,
    "model_called": _model_called,
    "model_replied": _model_replied,
    "tool_started": _tool_started,
    "tool_finished": _tool_finished,
    "compacted": _compacted,
    "waiting": _waiting,
    "task_ended": task.end,
    "extension_recorded": records.record,
}
