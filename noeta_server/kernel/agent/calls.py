"""Deciding about the open calls of a reply: order, approval and recovery."""

from collections.abc import Mapping

from noeta_client import v1 as pb
from noeta_server.kernel.agent import waiting
from noeta_server.kernel.agent.endings import cancel_foreground, close_calls
from noeta_server.kernel.agent.state import AgentState, ToolCall
from noeta_server.kernel.agent.steps import AwaitRetry, Resume, StartTools, Step, Verdict, Vet, Yield
from noeta_server.kernel.task import events
from noeta_server.kernel.task.approvals import Approval, deadline_for
from noeta_server.kernel.task.effects import why_not_restart
from noeta_server.kernel.task.events import Results
from noeta_server.kernel.task.waits import added_words


def next_call_step(state: AgentState, verdicts: Mapping[str, Verdict], now: float) -> Step:
    batch: list[Verdict] = []
    asking: list[tuple[ToolCall, Verdict]] = []
    for call in state.history.calls.values():
        if call.finished is not None:
            continue
        if call.inherited:
            return Results(close_calls(state, "this task was forked from the one that made the call"))
        if call.parked is not None:
            if _is_settled(state, call, call.parked) and not batch:
                return Resume(call)
            continue
        if call.retry_at is not None and call.retry_at > now:
            if batch or asking:
                break
            return AwaitRetry(call.retry_at)
        verdict = verdicts.get(call.id)
        if verdict is None or (call.edit and call.edit.request_id != verdict.edit_id):
            return Vet(call)
        refusal = refusal_of(state, call, verdict)
        asks = refusal is None and needs_person(state, call, verdict)
        if batch and (refusal or asks or not verdict.read_only):
            break
        if refusal is not None:
            return Results([refusal])
        if asks:
            asking.append((call, verdict))
        elif not asking:
            batch.append(verdict)
            if not verdict.read_only:
                break
    return StartTools(batch) if batch else wait_for_people(state, asking, now)


def _is_settled(state: AgentState, call: ToolCall, parked: pb.Parked) -> bool:
    if parked.on == pb.WAIT_ON_QUESTION:
        return call.answer is not None
    return not waiting.live_children(state, parked)


def refusal_of(state: AgentState, call: ToolCall, verdict: Verdict) -> pb.Event | None:
    """The result of a call that must not run, or not again."""
    if call.starts:
        if cause := why_not_restart(call, verdict.retry_safe and not verdict.refusal):
            if verdict.read_only and not verdict.refusal:
                return events.tool_failed(call.id, f"This call did not finish: {cause}.")
            return events.outcome_unknown(call.id, cause)
        return events.tool_failed(call.id, verdict.refusal) if verdict.refusal else None
    for approval in call.approvals:
        if approval.item is not None and approval.declined:
            return _declined(state, call, approval.item)
    return events.not_started(call.id, verdict.refusal) if verdict.refusal else None


def _declined(state: AgentState, call: ToolCall, item: pb.InboxItem) -> pb.Event:
    why = "nobody approved it before its deadline" if item.by == "deadline" else "the user declined it"
    event = events.not_started(call.id, f"This call did not run: {why}.")
    words = added_words(item.body.answer)
    event.tool_finished.note = f"[The call to {call.use.name} was declined.]" + (f" {words}" if words else "")
    if not state.config.one_shot:
        event.tool_finished.end_turn = ""
    return event


def _matching(call: ToolCall, verdict: Verdict) -> Approval | None:
    """An approval covers only the arguments that the person saw. A replaced request stays closed."""
    standing: list[Approval] = []
    for each in call.approvals:
        if each.changes_json:
            standing.clear()  # Whoever edits the arguments has not agreed to them as they were.
        elif each.item is not None or each is call.approvals[-1]:
            standing.append(each)
    return next((each for each in standing if each.input_json == verdict.use.input_json), None)


def needs_person(state: AgentState, call: ToolCall, verdict: Verdict) -> bool:
    if call.starts or not (verdict.ask or call.approvals):
        return False
    if call.edit:
        return verdict.edit_refused
    approval = _matching(call, verdict)
    if approval is not None and approval.item is not None:
        return False
    # A request that is already listed stays the person's to decide, even if new code would not ask.
    return call.use.name not in state.always or any(each.changes_json for each in call.approvals)


def wait_for_people(state: AgentState, asking: list[tuple[ToolCall, Verdict]], now: float) -> Results | Yield:
    questions = waiting.parked_on(state, pb.WAIT_ON_QUESTION)
    if state.config.unattended and (asking or questions):
        name = (asking[0][0] if asking else questions[0][0]).use.name
        cause = "the task is unattended and needed a person"
        failure = events.turn_failed("needs_human", f"{name} needs a person, and the task is unattended")
        return Results([*close_calls(state, cause), failure], cancel_foreground(state, cause))
    if asking:
        return Yield(waiting.for_approvals(state, [(v, _request(state, call, v, now)) for call, v in asking]))
    return Yield(waiting.for_parked(state, pb.WAIT_ON_QUESTION if questions else pb.WAIT_ON_CHILDREN))


def _request(state: AgentState, call: ToolCall, verdict: Verdict, now: float) -> Approval:
    return _matching(call, verdict) or Approval(
        call.next_request_id(),
        verdict.ask or f"Allow {call.use.name}?",
        verdict.use.input_json,
        deadline_for(state.config, now),
    )
