"""The calls that record a value or wait: now, random, sleep, signal and approval."""

import random
from itertools import islice
from typing import cast

from noeta_client import v1 as pb
from noeta_client.contract.keys import derive
from noeta_client.contract.limits import MIB
from noeta_client.contract.text import from_json, to_json
from noeta_server.kernel.task import events
from noeta_server.kernel.task.approvals import deadline_for, expiry
from noeta_server.kernel.task.waits import approval_detail
from noeta_server.programs.workflow.pending import PendingCall
from noeta_server.programs.workflow.run import Run
from noeta_server.sdk.workflow.requests import Wait

# A Waiting is written at every wake, so it names only the oldest of the things that it waits for.
_IDS_SHOWN = 20


def open_call(run: Run, pending: PendingCall) -> None:
    opening, state = pending.request.opening, run.state
    opening.call = run.next_number
    if isinstance(opening, pb.SideEffectRecorded):
        opening.value = run.now() if opening.name == "now" else random.random()
        return run.stage(side_effect_recorded=opening)
    if isinstance(opening, pb.SleepStarted):
        opening.until = run.now() + opening.seconds
        return run.stage(sleep_started=opening)
    timeout = cast(Wait, pending.request).timeout
    is_signal = isinstance(opening, pb.SignalAwaited)
    if (
        deadline := run.after(timeout) if is_signal else deadline_for(state.config, run.now(), timeout)
    ) is not None:
        opening.deadline = deadline
    if is_signal:
        return run.stage(signal_awaited=opening)
    # It depends on the task's id, so that no request of a fork or a successor has the id of an earlier one.
    opening.request_id = f"approval_{derive(state.task_id)[:6]}_{state.seq + 1}"
    run.stage(approval_asked=opening)
    if opening.question and not state.config.unattended:
        key = opening.request_id
        parked = pb.Parked(call_id=key, on=pb.WAIT_ON_QUESTION, keys=[key], detail_json=opening.input_json)
        run.log.stage([events.core(parked=parked)])
    return None


def take_signal(run: Run, before: float) -> bool:
    """Give the oldest signal that came before that time to the call that has waited longest for its name."""
    arrived, waiting = run.state.signals, run.outstanding.signals
    names = arrived.keys() & waiting.keys()
    if not names or arrived[name := min(names, key=lambda each: (arrived[each][0].at, each))][0].at > before:
        return False
    run.stage(signal_taken=pb.SignalTaken(call=next(iter(waiting[name]))))
    return True


def time_out(run: Run, pending: PendingCall) -> None:
    """The deadline of a sleep, a signal or an approval has passed."""
    call = pending.call
    if call.kind == "sleep":
        run.stage(sleep_ended=pb.SleepEnded(call=call.number))
    elif call.kind == "signal":
        run.stage(signal_taken=pb.SignalTaken(call=call.number, timed_out=True))
    else:
        close_request(run, pending)


def close_request(run: Run, pending: PendingCall) -> None:
    run.log.posts.append(expiry(run.log.task_id, pending.call.opened.request_id))


def waiting_events(run: Run) -> list[pb.Event]:
    """What the run waits for. There are several events only if its new requests do not fit in one."""
    outstanding, due = run.outstanding, run.outstanding.next_deadline()

    def waiting(on: pb.WaitOn.ValueType, detail: object, ids: list[str]) -> pb.Event:
        until = due[0] if due else None
        return pb.Event(waiting=pb.Waiting(on=on, ids=ids, until=until, detail_json=to_json(detail)))

    if outstanding.approvals:
        # Only a remote agent's run asks questions, and it has one request open at a time.
        if (asked := next(iter(outstanding.approvals.values())).call.opened).question:
            detail = {asked.request_id: from_json(asked.input_json) | {"on": "question"}}
            return [waiting(pb.WAIT_ON_QUESTION, detail, list(detail))]
        return [waiting(pb.WAIT_ON_APPROVAL, detail, list(detail)) for detail in _approval_details(run)]
    if outstanding.waves:
        call = next(iter(outstanding.waves.values())).call
        assert call.wave is not None
        ids = [task.child_id for task in run.state.tasks.of(call.wave, islice(call.wave.running, _IDS_SHOWN))]
        counts = {"planned": len(call.wave.task_ids), "settled": len(call.wave.statuses)}
        return [waiting(pb.WAIT_ON_CHILDREN, {"wave": call.opened.name} | counts, ids)]
    if outstanding.signals:
        return [waiting(pb.WAIT_ON_EXTERNAL, {"signal": next(iter(outstanding.signals))}, [])]
    slept = due and due[1].call.kind == "sleep" and {"sleep": due[1].call.opened.seconds}
    return [waiting(pb.WAIT_ON_TIMER, slept or {}, [])]


def _approval_details(run: Run) -> list[dict[str, object]]:
    approvals = run.outstanding.approvals.values()
    unlisted = []
    for pending in reversed(approvals):
        if pending.listed:
            break
        unlisted.append(pending)
    details: list[dict[str, object]] = [{}]
    # The store closes any request that a cancelled run does not list.
    room, shown = MIB, None if run.state.cancel else _IDS_SHOWN
    for pending in dict.fromkeys([*islice(approvals, shown), *reversed(unlisted)]):
        approval = pending.call.approval
        assert approval is not None
        size = len(approval.input_json) + len(approval.prompt) + 200
        if (room := room - size) < 0 and details[-1]:
            details.append({})
            room = MIB - size
        details[-1][approval.request_id] = approval_detail(run.state.created.agent, approval, {})
    return details


def note_listed(run: Run) -> None:
    """The events from `waiting_events` have committed."""
    for pending in reversed(run.outstanding.approvals.values()):
        if pending.listed:
            break
        pending.listed = True
