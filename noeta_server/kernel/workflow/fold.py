"""From a workflow run's events to its state."""

from collections.abc import Callable
from typing import Any

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.contract.text import to_json
from noeta_server.kernel.task import fold as task
from noeta_server.kernel.task import scope
from noeta_server.kernel.task.approvals import Approval
from noeta_server.kernel.task.state import DamagedLog
from noeta_server.kernel.workflow import forks, retries, unnumbered
from noeta_server.kernel.workflow.state import (
    MESSAGE_SIGNAL,
    NOTICE_KIND,
    Mark,
    RecordedCall,
    RunState,
    Signal,
    UnknownOutcome,
    divergence,
    key_of,
)
from noeta_server.kernel.workflow.waves import Standing, Wave


def apply(state: RunState, event: pb.Event) -> None:
    """Fold the next event into `state`, in place and at a cost that does not grow with the log."""
    kind = task.next_event(state, event)
    if kind == "extension_recorded":
        _record(state, event.extension_recorded)
    elif kind == "input_taken":
        for name, item in task.take(state, event.input_taken):
            if handler := _INBOX_HANDLERS.get(name):
                handler(state, item)
    elif kind == "waiting":
        task.wait(state, event.waiting)
        if state.blocked is None:
            state.parked_at = len(state.timeline)
    elif kind == "task_created":
        task.create(state, event.task_created)
        for call in state.calls:
            call.origin = call.origin or event.task_created.history_from
            if call.unknown is not None:
                call.unknown.origin = call.unknown.origin or event.task_created.history_from
                call.unknown.retrying = False
    elif kind == "task_ended":
        task.end(state, event.task_ended)
        if event.task_ended.HasField("failure"):
            state.failure = event.task_ended.failure


def _record(state: RunState, recorded: pb.ExtensionRecorded) -> None:
    owner, kind, message = task.record(state, recorded)
    if owner == "workflow":
        if _opens_a_call(kind, message):
            _open(state, recorded.workflow, message)
        elif handler := _CALL_HANDLERS.get(kind):
            handler(state, _call_of(state, message.call), message)
        elif run_handler := _RUN_HANDLERS.get(kind):
            run_handler(state, message)
    elif owner == "core" and kind == "retry" and message.call_id:
        _call_of(state, int(message.call_id)).note_failure(message)
    elif owner == "core" and kind == "notice" and message.kind == NOTICE_KIND:
        state.notices += 1
        state.notice_places.append(len(state.timeline))


def _call_of(state: RunState, number: int) -> RecordedCall:
    if not (0 < number <= len(state.calls) if number else state.sequence):
        raise DamagedLog(f"event {state.seq} is about a call that the run has not made")
    return state.call(number) if number else unnumbered.newest(state)


def _opens_a_call(kind: str, message: Any) -> bool:
    if kind == "step_started":
        return bool(message.attempt == 1 or message.reused)
    if kind == "wave_planned":
        return not message.offset
    return kind in ("side_effect_recorded", "sleep_started", "signal_awaited", "approval_asked")


def _open(state: RunState, record: pb.WorkflowRecord, opened: Any) -> None:
    key = key_of(opened)
    if not opened.call and unnumbered.take_over(state, record, key):
        return
    call = state.open(record, key)
    if not opened.call:
        state.sequence.append(call.number)
    match opened:
        case pb.StepStarted():
            call.note_start()
            if state.reruns.get(opened.name):
                state.reruns[opened.name] -= 1
        case pb.SideEffectRecorded():
            state.finish(call)
        case pb.ApprovalAsked():
            call.approval = Approval(opened.request_id, opened.prompt, opened.input_json, call.deadline)
            if state.config.unattended:
                # It finishes with no answer, at a place in the timeline that every replay will find.
                state.finish(call)
            else:
                state.requests[opened.request_id] = call.number
        case pb.WavePlanned():
            call.wave = Wave()
            _wave_planned(state, call, opened)


def _step_started_again(state: RunState, call: RecordedCall, started: pb.StepStarted) -> None:
    call.step = call.unknown = None
    call.note_start()


def _step_finished(state: RunState, call: RecordedCall, finished: pb.StepFinished) -> None:
    call.step = finished
    if call.unknown is not None:
        call.unknown.retrying = False
    elif finished.unknown:
        call.unknown = UnknownOutcome(finished, state.seq)
    state.finish(call)


def _signal_taken(state: RunState, call: RecordedCall, taken: pb.SignalTaken) -> None:
    if not taken.timed_out:
        waiting = state.signals[name := call.opened.name]
        call.signal_json = waiting.pop(0).data_json
        if not waiting:
            del state.signals[name]
    state.finish(call)


def _wave_of(state: RunState, call: RecordedCall) -> Wave:
    if call.wave is None:
        raise DamagedLog(f"event {state.seq} is about a wave, and call {call.number} is not one")
    return call.wave


def _wave_planned(state: RunState, call: RecordedCall, planned: pb.WavePlanned) -> None:
    state.tasks.plan(call.number, wave := _wave_of(state, call), planned)
    if wave.ended:
        state.waves_with_news[call.number] = None


def _wave_dispatched(state: RunState, call: RecordedCall, dispatched: pb.WaveDispatched) -> None:
    for attempt in dispatched.attempts:
        state.tasks.dispatch(_wave_of(state, call), attempt)


def _wave_task_settled(state: RunState, call: RecordedCall, settled: pb.WaveTaskSettled) -> None:
    (wave := _wave_of(state, call)).absorb(settled)
    if not wave.ended:
        state.waves_with_news.pop(call.number, None)


def _wave_settled(state: RunState, call: RecordedCall, settled: pb.WaveSettled) -> None:
    state.tasks.settle(_wave_of(state, call), settled)
    state.waves_with_news.pop(call.number, None)
    state.finish(call)


def _run_started(state: RunState, started: pb.RunStarted) -> None:
    if state.started and state.created.HasField("retried_at"):
        retries.inherit(state)
    elif state.started:
        forks.inherit(state)
    state.started, state.failure = True, None


def _input_decoded(state: RunState, decoded: pb.InputDecoded) -> None:
    state.decoded, state.sequence = decoded, []


def _stream_invalidated(state: RunState, invalidated: pb.StreamInvalidated) -> None:
    place = divergence(invalidated.version, invalidated.entry)
    state.divergences[place] = state.divergences.get(place, 0) + 1
    if state.decoded is None:
        unnumbered.invalidate(state, invalidated.entry)
    for number in invalidated.calls:
        state.void(call := _call_of(state, number))
        state.withdraw(call)
    state.tasks.rule_on(invalidated.agents, Standing.REPLACEABLE)


def _tasks_dropped(state: RunState, dropped: pb.TasksDropped) -> None:
    for task_id in dropped.task_ids:
        state.tasks.by_id[task_id].dropped = True
    unnumbered.withdraw_void_requests(state)


def _message(state: RunState, item: pb.InboxItem) -> None:
    text = text_of(item.body.message.message.content)
    if state.input is None:
        state.input = text
        state.scope = scope.of_message(item, state.own_scope) or state.scope
    else:
        state.signals.setdefault(MESSAGE_SIGNAL, []).append(Signal(item.at, to_json(text)))


def _external(state: RunState, item: pb.InboxItem) -> None:
    external = item.body.external
    state.signals.setdefault(external.name, []).append(Signal(item.at, external.data_json))


def _answer(state: RunState, item: pb.InboxItem) -> None:
    if number := state.requests.pop(item.body.answer.request_id, 0):
        call = state.call(number)
        if call.approval is not None:
            call.approval.item = item
            state.finish(call)


def _child_ended(state: RunState, item: pb.InboxItem) -> None:
    ended = state.tasks.end(item.body.child_ended)
    if (
        ended is not None
        and ended.call
        and (wave := state.call(ended.call).wave)
        and ended.index in wave.running
    ):
        wave.place(ended)
        state.waves_with_news[ended.call] = None


def _child_retried(state: RunState, item: pb.InboxItem) -> None:
    """A wave that has settled keeps its results, since the workflow has been given them."""
    child_id = item.body.child_retried.child_id
    task = next((each for each in state.tasks.by_id.values() if each.child_id == child_id), None)
    wave = state.call(task.call).wave if task is not None and task.call else None
    if task is None or (wave is not None and wave.settled is not None):
        return
    task.ended, state.tasks.by_child[child_id] = None, task.planned.task_id
    if wave is not None:
        wave.wait_again(task)
        if not wave.ended:
            state.waves_with_news.pop(task.call, None)


def _cancel(state: RunState, item: pb.InboxItem) -> None:
    """A run has only one turn, so stopping that cancels it."""
    state.cancel = state.cancel or item.body.cancel
    if state.cancelled_at is None:
        state.cancelled_at = state.mark(Mark.CANCELLED)


def _resume(state: RunState, item: pb.InboxItem) -> None:
    """The choice applies to the conflicts that the person was shown."""
    choice, blocked, state.blocked = item.body.resume.choice, state.blocked, None
    state.divergences = {}
    reuse = choice == pb.RESUME_CHOICE_REUSE
    for conflict in blocked.conflicts if blocked is not None and choice else ():
        if conflict.agents:
            for number in conflict.waves:
                state.void(state.call(number))
            state.tasks.rule_on(conflict.agents, Standing.STAND_IN if reuse else Standing.REPLACEABLE)
        elif reuse:
            if conflict.call:
                state.call(conflict.call).reused_for = conflict.digest
                state.mark(Mark.REUSED, conflict.call)
        else:
            state.reruns[conflict.name] = state.reruns.get(conflict.name, 0) + 1
            if conflict.call:
                state.void(state.call(conflict.call))


_CALL_HANDLERS: dict[str, Callable[[RunState, RecordedCall, Any], None]] = {
    "step_started": _step_started_again,
    "step_finished": _step_finished,
    "sleep_ended": lambda state, call, ended: state.finish(call),
    "signal_taken": _signal_taken,
    "wave_planned": _wave_planned,
    "wave_dispatched": _wave_dispatched,
    "wave_task_settled": _wave_task_settled,
    "wave_settled": _wave_settled,
}
_RUN_HANDLERS: dict[str, Callable[[RunState, Any], None]] = {
    "run_started": _run_started,
    "input_decoded": _input_decoded,
    "stream_invalidated": _stream_invalidated,
    "tasks_dropped": _tasks_dropped,
}
_INBOX_HANDLERS: dict[str, Callable[[RunState, pb.InboxItem], None]] = {
    "message": _message,
    "external": _external,
    "answer": _answer,
    "child_ended": _child_ended,
    "child_retried": _child_retried,
    "resolved": lambda state, item: retries.resolve(state, item.body.resolved),
    "cancel": _cancel,
    "resume": _resume,
}
